// Turns what OpenClaw knows of a message into a line for `loopguard-db check`. No text is taken.

/** The event for a message, or undefined for one that came from no chat. */
export function toEvent(ctx) {
  const channel = id(ctx.OriginatingChannel ?? ctx.Provider);
  const conversation = id(ctx.ChatId ?? ctx.OriginatingTo);
  if (!channel || !conversation) return undefined;
  const account = id(ctx.AccountId) ?? "default";
  const messageId = id(ctx.MessageSidFull ?? ctx.MessageSid);
  const parent = id(ctx.ThreadParentId);
  return {
    channel,
    account,
    conversation,
    aliases: parent && parent !== conversation ? [parent] : [],
    thread: threadOf(ctx, channel, conversation, messageId),
    // An event without a sender would pass unguarded.
    sender: id(ctx.SenderId) ?? "unknown",
    // OpenClaw does not tell a plugin our bot's own id.
    receiver: account,
    author: ctx.SenderIsBot ? "bot" : "human",
    message_id: messageId,
    sent_at: ctx.Timestamp > 0 ? new Date(ctx.Timestamp).toJSON() : undefined,
    mentioned: ctx.WasMentioned,
    direct: ctx.ChatType === "direct",
  };
}

/** The thread that the message was posted in. A post that could only start one is in none. */
function threadOf(ctx, channel, conversation, messageId) {
  if (channel === "googlechat") {
    // The thread spaces/A/threads/X begins with the message spaces/A/messages/X.X.
    const thread = id(ctx.ReplyToId);
    const key = thread?.split("/").at(-1);
    return messageId?.endsWith(`/${key}.${key}`) ? undefined : thread;
  }
  const thread = id(ctx.MessageThreadId);
  // On Discord, a thread is a conversation of its own.
  return thread === messageId || thread === conversation ? undefined : thread;
}

function id(value) {
  return String(value ?? "") || undefined;
}
