"""discord.py: a decorator for `on_message`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Unpack

from ..channels import Discord, Options
from .hook import Guard, Hook, OnTrip, adapters, needs_extra, refuses, with_verdict

with needs_extra("discord"):
    import discord

Handler = Callable[..., Coroutine[Any, Any, Any]]


def guarded(
    guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
) -> Callable[[Handler], Handler]:
    """Keep refused messages from `on_message` or `on_message_edit`, as a function or a method.

    A handler with a `verdict` parameter is given the verdict, or None for what is no message.
    """
    hook = Hook(guard, on_trip)
    adapter = adapters(Discord, options)

    def decorate(handler: Handler) -> Handler:
        call = with_verdict(handler)

        @wraps(handler)
        async def listener(*args: object) -> Any:
            *before, message = (arg for arg in args if isinstance(arg, discord.Message))
            # Through the message, since a cog or a subclass has no client yet when it is defined.
            client = message._state
            parent = getattr(message.channel, "parent_id", None)
            event = adapter(user_id=client.self_id, application_id=client.application_id).event(
                _frame(message, edit=bool(before or message.edited_at)),
                aliases=[parent] if parent else [],
            )
            verdict = await hook.check(event)
            return None if refuses(verdict) else await call(*args, verdict=verdict)

        return listener

    return decorate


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
        },
    }
