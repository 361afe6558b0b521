"""Turns a Hermes `MessageEvent` into an `Event`."""

from datetime import UTC
from typing import Any

from ...core.events import Event

_CHANNELS = {"google_chat": "googlechat"}


def to_event(message: Any, profile: str) -> Event:
    """Hermes does not tell a plugin our bot's own id, so the profile's name stands in for it."""
    source = message.source
    conversation, thread, parent = source.chat_id, source.thread_id, source.parent_chat_id
    if getattr(source, "auto_thread_created", False) and parent:
        # Hermes opened this Discord thread for its answer. The message was posted outside it.
        conversation, thread = parent, None
    if thread in (message.message_id, conversation):
        # A post that could only start a thread, or a Discord thread, which is a conversation.
        thread = None
    return Event(
        channel=_CHANNELS.get(source.platform.value, source.platform.value),
        account=profile,
        conversation=conversation,
        aliases=(parent,) if parent and parent != conversation else (),
        thread=thread,
        sender=source.user_id or _raw_sender(message.raw_message),
        receiver=profile,
        author="bot" if source.is_bot else "human",
        message_id=message.message_id,
        # Some adapters give local time without a zone, which is how astimezone reads it.
        sent_at=message.timestamp.astimezone(UTC) if message.timestamp else None,
        mentioned=True,  # Hermes has applied its own rules on mentions, and does not say more.
        direct=source.chat_type == "dm",
    )


def profile_of(adapter: Any) -> str | None:
    """The profile that owns an adapter, in a gateway that serves several.

    Hermes writes it on a message before the hook, but not on one that arrives during a turn.
    """
    owners = getattr(getattr(adapter, "gateway_runner", None), "_profile_adapters", {})
    return next((name for name, owned in owners.items() if adapter in owned.values()), None)


def _raw_sender(raw: Any) -> str:
    """Hermes leaves out the sender for Slack's apps, and for Telegram groups that it observes."""
    if isinstance(raw, dict):
        found = raw.get("bot_id")
    else:
        found = getattr(getattr(raw, "from_user", None), "id", None)
    return str(found or "unknown")  # An event without a sender would pass unguarded.
