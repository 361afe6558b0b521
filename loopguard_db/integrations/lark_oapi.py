"""lark-oapi: a wrapper for the handler given to `register_p2_im_message_receive_v1`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Unpack

from ..channels import Feishu, Options
from ..errors import ConfigError
from .hook import Guard, Hook, OnTrip, needs_extra, refuses, with_verdict

with needs_extra("feishu"):
    import lark_oapi

Handler = Callable[..., Any]


def guarded(
    guard: Guard,
    *,
    open_id: str,
    app_id: str | None = None,
    on_trip: OnTrip | None = None,
    **options: Unpack[Options],
) -> Callable[[Handler], Handler]:
    """Keep refused messages from a handler. The SDK does not know our `open_id`, so give it.

    A handler with a `verdict` parameter is given the verdict, or None for what is no message.
    """
    hook = Hook(guard, on_trip)
    adapter = Feishu(open_id=open_id, app_id=app_id, **options)

    def decorate(handler: Handler) -> Handler:
        if inspect.iscoroutinefunction(handler):
            raise ConfigError("lark-oapi never awaits a handler. Write it with def, not async def.")
        call = with_verdict(handler)

        @wraps(handler)
        def receive(*args: object) -> Any:
            verdict = hook.check_blocking(adapter.event(lark_oapi.JSON.marshal(args[-1])))
            return None if refuses(verdict) else call(*args, verdict=verdict)

        return receive

    return decorate
