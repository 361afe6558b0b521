"""matrix-nio: a wrapper for an event callback."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Unpack

from ..channels import Matrix, Options
from .hook import Guard, Hook, OnTrip, adapters, finish, needs_extra, refuses, with_verdict

with needs_extra("matrix"):
    import nio

Callback = Callable[[nio.MatrixRoom, nio.Event], Coroutine[Any, Any, Any]]


def guarded(
    guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Any]], Callback]:
    """Keep refused messages from a sync or async `callback(room, event)`.

    A callback with a `verdict` parameter is given the verdict, or None for what is no message.
    """
    hook = Hook(guard, on_trip)
    adapter = adapters(Matrix, options)

    def decorate(handler: Callable[..., Any]) -> Callback:
        call = with_verdict(handler)

        @wraps(handler)
        async def callback(*args: Any) -> Any:
            room, received = args[-2:]  # After `self`, in a method.
            event = adapter(user_id=room.own_user_id).event(
                getattr(received, "source", {}),
                room.room_id,
                aliases=[room.canonical_alias] if room.canonical_alias else [],
                direct=room.member_count == 2 if room.member_count else None,
            )
            verdict = await hook.check(event)
            return None if refuses(verdict) else await finish(call(*args, verdict=verdict))

        return callback

    return decorate
