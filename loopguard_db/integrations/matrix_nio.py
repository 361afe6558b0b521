"""matrix-nio: a wrapper for an event callback."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Unpack

from ..channels import Matrix, Options
from .hook import Guard, OnTrip, adapters, needs_extra, with_verdict
from .serial import SerialHook

with needs_extra("matrix"):
    import nio

Callback = Callable[[nio.MatrixRoom, nio.Event], Coroutine[Any, Any, Any]]


def guarded(
    guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Any]], Callback]:
    """Keep refused messages from a sync or async `callback(room, event)`.

    A callback with a `verdict` parameter is given the verdict, or None for what is no message.
    Where a check fails, the error is logged and that bot's message is skipped: nio would end the
    sync on it, and lose the messages that follow.
    """
    hook = SerialHook(guard, on_trip)
    adapter = adapters(Matrix, options)

    def decorate(handler: Callable[..., Any]) -> Callback:
        call = with_verdict(handler)

        @wraps(handler)
        async def callback(*args: Any) -> Any:
            room, received = args[-2:]  # After `self`, in a method.
            # An event from /sync says neither which room it is in nor whether that is direct.
            payload = getattr(received, "source", {}) | {
                "room_id": room.room_id,
                "is_direct": room.member_count == 2 if room.member_count else None,
            }
            aliases = [room.canonical_alias] if room.canonical_alias else []
            event = hook.read(adapter(user_id=room.own_user_id), payload, aliases)
            return await hook.deliver(event, partial(call, *args))

        return callback

    return decorate
