"""slack_bolt: global middleware for `App` and `AsyncApp`."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from ..channels import Options, Slack
from ..channels.fields import Fields
from ..core.events import Event, Reason, Verdict
from ..errors import ConfigError
from .hook import Guard, Hook, OnTrip, Reading, adapters, is_person, needs_extra, refuses

with needs_extra("slack"):
    from slack_bolt import App, Assistant, BoltRequest, BoltResponse
    from slack_bolt.async_app import AsyncApp, AsyncAssistant, AsyncBoltRequest
    from slack_bolt.middleware import Middleware
    from slack_bolt.middleware.async_middleware import AsyncMiddleware


def guard_app(
    app: App | AsyncApp, guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
) -> None:
    """Add a `GuardMiddleware` to an app, ahead of any `Assistant` that the app already has."""
    if not isinstance(app, App | AsyncApp):
        raise ConfigError(f"guard_app takes a Bolt app first, not a {type(app).__name__}.")
    # An Assistant is middleware that runs its listeners itself, so nothing after it sees their
    # messages. Bolt has no public way to get ahead of one.
    chain: list[Any] = app._middleware_list if isinstance(app, App) else app._async_middleware_list
    assistants = (n for n, m in enumerate(chain) if isinstance(m, Assistant | AsyncAssistant))
    chain.insert(next(assistants, len(chain)), GuardMiddleware(guard, on_trip=on_trip, **options))


class GuardMiddleware(Middleware, AsyncMiddleware):
    """Use `guard_app`, or pass this to `app.use` before any `Assistant`.

    A listener with a `verdict` parameter is given the verdict, or None for what is no message.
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
        req.context["verdict"] = verdict = self._hook.check_blocking(self._read(req))
        return BoltResponse(status=200, body="") if refuses(verdict) else next()

    async def async_process(
        self,
        *,
        req: AsyncBoltRequest,
        resp: BoltResponse,
        next: Callable[[], Awaitable[BoltResponse]],
    ) -> BoltResponse:
        req.context["verdict"] = verdict = await self._hook.check(self._read(req))
        return BoltResponse(status=200, body="") if refuses(verdict) else await next()

    def _read(self, req: BoltRequest | AsyncBoltRequest) -> Reading:
        body = Fields(req.body, "slack payload")
        if body["event"].get("type") not in ("message", "app_mention"):
            return None
        event = self._hook.read(self._adapter(**_own_ids(req, body)), req.body)
        if req.lazy_only and isinstance(event, Event):
            # On AWS Lambda, Bolt starts a lazy listener by sending itself the request again. It
            # does so only for a message that we allowed.
            person = is_person(event, self._hook.policy(event))
            reason = Reason.HUMAN if person else Reason.WITHIN_BUDGET
            return Verdict(allowed=True, reason=reason, duplicate=True)
        return event


def _own_ids(req: BoltRequest | AsyncBoltRequest, body: Fields) -> dict[str, str | None]:
    """Our ids from the app's `authorize`, or from the envelope where a custom one gives none."""
    us, app_id = req.context.authorize_result, body.text("api_app_id")
    user_id, bot_id = (us.bot_user_id, us.bot_id) if us else (None, None)
    if us and not (user_id or bot_id or us.bot_token):
        user_id = us.user_id  # An app with only a user token speaks as that user.
    installed = (a.text("user_id") for a in body.each("authorizations") if a.get("is_bot"))
    user_id = user_id or next(installed, None)
    if not (user_id or bot_id):
        bot_id = app_id or "app"  # Any name that stays the same keeps our budgets together.
    return {"user_id": user_id, "bot_id": bot_id, "app_id": app_id}
