"""lark-oapi: a wrapper for an event dispatcher's handler, and a set-up call for `FeishuChannel`."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Unpack

from ..channels import Feishu, Options
from ..errors import ConfigError
from .hook import UNREAD_PASSES, Guard, Hook, OnTrip, needs_extra, refuses, with_verdict
from .serial import SerialHook

with needs_extra("feishu"):
    import lark_oapi

Handler = Callable[..., Any]

_FOR_A_CHANNEL = "For a FeishuChannel, call guard_channel in place of guarded."


def guarded(
    guard: Guard,
    *,
    open_id: str,
    app_id: str | None = None,
    on_trip: OnTrip | None = None,
    **options: Unpack[Options],
) -> Callable[[Handler], Handler]:
    """Keep refused messages from the handler given to `register_p2_im_message_receive_v1`.

    The SDK does not know our `open_id`, so give it. A handler with a `verdict` parameter is given
    the verdict, or None for what is no message. An `async def` handler is a `ConfigError`.
    """
    hook = SerialHook(guard, on_trip)
    adapter = Feishu(open_id=open_id, app_id=app_id, **options)

    def decorate(handler: Handler) -> Handler:
        if inspect.iscoroutinefunction(handler):
            raise ConfigError(
                "lark-oapi's dispatcher never awaits a handler. Write it with def, not async def. "
                + _FOR_A_CHANNEL
            )
        call = with_verdict(handler)

        @wraps(handler)
        def receive(*args: Any) -> Any:
            data = args[-1]
            if hasattr(data, "conversation"):  # Only now can we see that a channel calls us.
                if data.sender.is_bot:
                    raise ConfigError(f"A bot's message was not handled. {_FOR_A_CHANNEL}")
                return call(*args, verdict=UNREAD_PASSES)
            event = hook.read(adapter, lark_oapi.JSON.marshal(data))
            return hook.deliver_blocking(event, partial(call, *args))

        return receive

    return decorate


def guard_channel(
    channel: Any,
    guard: Guard,
    *,
    open_id: str,
    app_id: str | None = None,
    on_trip: OnTrip | None = None,
    **options: Unpack[Options],
) -> None:
    """Keep refused messages from all the handlers of a `lark_oapi.channel.FeishuChannel`.

    The channel has acknowledged a message by then, and logs a check that raises. Anything but a
    channel is a `ConfigError`.
    """
    # A channel joins messages that come close together under the last one's sender. Refusing that
    # could lose a person's words, so we check before it does, for which it has no public way.
    receive = getattr(channel, "_handle_message_event", None)
    if not inspect.iscoroutinefunction(receive):
        raise ConfigError(
            f"guard_channel takes a FeishuChannel first, not a {type(channel).__name__}."
        )
    hook = Hook(guard, on_trip)
    adapter = Feishu(open_id=open_id, app_id=app_id, **options)

    async def check_then_receive(data: object) -> None:
        if not refuses(await hook.check(hook.read(adapter, lark_oapi.JSON.marshal(data)))):
            await receive(data)

    channel._handle_message_event = check_then_receive
