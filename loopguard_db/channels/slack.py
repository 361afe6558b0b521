"""Slack: Events API and Socket Mode envelopes, and bare events."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Unpack

from .base import Channel, Message, Options, author_of
from .fields import Fields

_WRITTEN = (None, "bot_message", "thread_broadcast", "file_share", "me_message")
_SLACK_ITSELF = ("USLACKBOT", "USLACK")
_NAMELESS_BOT = "bot_message"
"""The sender of a bot's message that has no id of any kind. All such bots share its budget."""
_SECOND = timedelta(seconds=1)


class Slack(Channel):
    """Give both ids, which `auth.test` returns: pairs go by `bot_id`, mentions by `user_id`."""

    name = "slack"

    def __init__(
        self,
        *,
        user_id: str | None = None,
        bot_id: str | None = None,
        app_id: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(bot_id or user_id, **options)
        self._user_id, self._app_id = user_id, app_id
        self._mentions = (f"<@{user_id}>", f"<@{user_id}|")

    def read(self, payload: Fields) -> Iterator[Message]:
        event = payload.object("payload") if payload.get("type") == "events_api" else payload
        if event.get("type") == "event_callback":
            event = event.object("event")
        if event.get("type") not in ("message", "app_mention"):
            return
        changed = event.get("subtype") == "message_changed"
        message = event.object("message") if changed else event
        if message.get("subtype") not in _WRITTEN:
            return

        user, app_id = message.text("user"), message.text("app_id")
        bot_id = message.text("bot_id") or message["bot_profile"].text("id")
        if not bot_id and message.get("subtype") == "bot_message":
            bot_id = user or app_id or _NAMELESS_BOT
        sender = bot_id or message.need("user")
        if not user:
            # Our answers to slash commands get another bot_id. With a user, our app_id proves
            # nothing, since a post made with a person's token has it too.
            ours = self.receiver == sender or (app_id is not None and app_id == self._app_id)
        elif not bot_id and "client_msg_id" in message:
            ours = False  # A person typed it, even if we post with that person's token.
        else:
            ours = self.receiver == sender or user == self._user_id
        ts, thread = message.need("ts"), message.text("thread_ts")
        conversation, kind = event.need("channel"), event.text("channel_type")
        yield Message(
            conversation=conversation,
            sender=sender,
            author=author_of(ours=ours, bot=bot_id or user in _SLACK_ITSELF),
            other_ids=(user,),
            # Not event_id: twins and retries of one message each have their own.
            message_id=ts,
            sent_at=message.time("ts", _SECOND),
            # Once a post has replies, it has its own ts as thread_ts.
            thread=None if thread == ts else thread,
            edit=changed or "edited" in message,
            mentioned=event.get("type") == "app_mention" or self._mentioned(message),
            direct=kind == "im" if kind else conversation.startswith("D"),
        )

    def _mentioned(self, message: Fields) -> bool | None:
        if self._user_id is None:
            return None
        pending = [message.get("blocks"), message.get("text")]
        for attachment in message.each("attachments"):
            # A shared or unfurled message is a quotation, whose mentions are not this message's.
            if not (attachment.get("is_share") or attachment.get("is_msg_unfurl")):
                pending += map(attachment.get, ("pretext", "text", "blocks"))
                pending += (field.get("value") for field in attachment.each("fields"))
        while pending:
            part = pending.pop()
            if isinstance(part, str):
                if self._mentions[0] in part or self._mentions[1] in part:
                    return True
            elif isinstance(part, list):
                pending += part
            elif isinstance(part, dict):
                kind = part.get("type")
                if kind == "user" and part.get("user_id") == self._user_id:
                    return True
                if kind not in ("text", "plain_text"):  # There, <@U…> is shown as it is typed.
                    pending += (part.get("elements"), part.get("fields"), part.get("text"))
        return False
