"""discord.py: a decorator for `on_message`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Unpack

from ..channels import Discord, Options
from ..errors import ConfigError
from .hook import Guard, Hook, OnTrip, adapters, needs_extra, refuses, with_verdict

with needs_extra("discord"):
    import discord

Handler = Callable[..., Coroutine[Any, Any, Any]]


def guarded(
    guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
) -> Callable[[Handler], Handler]:
    """Keep refused messages from `on_message`, `on_message_edit` or `on_raw_message_edit`.

    The handler may be a function or a method. One with a `verdict` parameter is given the
    verdict, or None for what is no message.
    """
    hook = Hook(guard, on_trip)
    adapter = adapters(Discord, options)

    def decorate(handler: Handler) -> Handler:
        call = with_verdict(handler)

        @wraps(handler)
        async def listener(*args: object) -> Any:
            message, edit = _message_in(args)
            # Through the message, since a cog or a subclass has no client yet when it is defined.
            client = message._state
            parent = getattr(message.channel, "parent_id", None)
            ours = adapter(
                user_id=client.self_id,
                application_id=client.application_id,
                role_ids=tuple(
                    role.id
                    for role in message.role_mentions
                    if role.tags and role.tags.bot_id == client.self_id
                ),
            )
            event = hook.read(ours, _frame(message, edit=edit), [str(parent)] if parent else [])
            verdict = await hook.check(event)
            return None if refuses(verdict) else await call(*args, verdict=verdict)

        return listener

    return decorate


def _message_in(args: tuple[object, ...]) -> tuple[discord.Message, bool]:
    """The message that a listener is called with, and whether it is an edit."""
    match args:
        case (*_, discord.RawMessageUpdateEvent() as raw):
            return raw.message, True
        case (*_, discord.Message(), discord.Message() as after):
            return after, True
        case (*_, discord.Message() as message):
            return message, message.edited_at is not None
    raise ConfigError(
        "guarded fits on_message, on_message_edit and on_raw_message_edit. "
        "This handler was called with no message."
    )


def _frame(message: discord.Message, *, edit: bool) -> dict[str, Any]:
    """The parts of the gateway frame that the adapter reads. discord.py keeps no copy of it."""
    return {
        "t": "MESSAGE_UPDATE" if edit else "MESSAGE_CREATE",
        "d": {
            "id": message.id,
            "type": message.type.value,
            "channel_id": message.channel.id,
            # Not `guild is None`, which also holds for a guild that is not cached.
            "channel_type": int(isinstance(message.channel, discord.DMChannel)),
            "author": {"id": message.author.id, "bot": message.author.bot},
            "webhook_id": message.webhook_id,
            "application_id": message.application_id,
            "timestamp": message.created_at.isoformat(),
            "mentions": [{"id": user.id} for user in message.mentions],
            "mention_roles": [role.id for role in message.role_mentions],
        },
    }
