"""slack_bolt: global middleware for `App` and `AsyncApp`."""

from collections.abc import Awaitable, Callable
from typing import Unpack

from ..channels import Options, Slack
from ..core.events import Event
from .hook import Guard, Hook, OnTrip, adapters, needs_extra, refuses

with needs_extra("slack"):
    from slack_bolt import BoltRequest, BoltResponse
    from slack_bolt.async_app import AsyncBoltRequest
    from slack_bolt.middleware import Middleware
    from slack_bolt.middleware.async_middleware import AsyncMiddleware


class GuardMiddleware(Middleware, AsyncMiddleware):
    """Pass it to `app.use`. A listener with a `verdict` parameter is given the verdict.

    A refused event is answered with 200, since Slack would retry on anything else.
    """

    def __init__(
        self, guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
    ) -> None:
        self._hook = Hook(guard, on_trip)
        self._adapter = adapters(Slack, options)

    def process(
        self, *, req: BoltRequest, resp: BoltResponse, next: Callable[[], BoltResponse]
    ) -> BoltResponse:
        req.context["verdict"] = verdict = self._hook.check_blocking(self._event(req))
        return BoltResponse(status=200, body="") if refuses(verdict) else next()

    async def async_process(
        self,
        *,
        req: AsyncBoltRequest,
        resp: BoltResponse,
        next: Callable[[], Awaitable[BoltResponse]],
    ) -> BoltResponse:
        req.context["verdict"] = verdict = await self._hook.check(self._event(req))
        return BoltResponse(status=200, body="") if refuses(verdict) else await next()

    def _event(self, req: BoltRequest | AsyncBoltRequest) -> Event | None:
        # Some requests, such as an uninstall, are never authorized, and so have no ids of ours.
        us = req.context.authorize_result
        if us is None or req.body.get("event", {}).get("type") not in ("message", "app_mention"):
            return None
        # An app with only a user token has no bot: it speaks as that user.
        adapter = self._adapter(
            user_id=us.bot_user_id or us.user_id,
            bot_id=us.bot_id,
            app_id=req.body.get("api_app_id"),
        )
        return adapter.event(req.body)
