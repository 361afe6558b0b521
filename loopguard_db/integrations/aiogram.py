"""aiogram: outer middleware."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from ..channels import Options, Telegram
from ..channels.telegram import MESSAGE_UPDATES
from ..core.events import Event
from .hook import Guard, Hook, OnTrip, Reading, adapters, is_person, needs_extra, refuses

with needs_extra("telegram"):
    from aiogram import BaseMiddleware, Bot
    from aiogram.types import TelegramObject, Update


class GuardMiddleware(BaseMiddleware):
    """Pass it to `dispatcher.update.outer_middleware`.

    A handler with a `verdict` parameter is given the verdict, or None for what is no message.
    """

    def __init__(
        self, guard: Guard, *, on_trip: OnTrip | None = None, **options: Unpack[Options]
    ) -> None:
        self._hook = Hook(guard, on_trip)
        self._adapter = adapters(Telegram, options)

    async def __call__(
        self,
        handler: Callable[[TelegramObject, dict[str, Any]], Awaitable[Any]],
        event: TelegramObject,
        data: dict[str, Any],
    ) -> Any:
        update = event if isinstance(event, Update) else data["event_update"]
        data["verdict"] = verdict = await self._hook.check(await self._read(update, data["bot"]))
        return None if refuses(verdict) else await handler(event, data)

    async def _read(self, update: Update, bot: Bot) -> Reading:
        payload = update.model_dump(by_alias=True, exclude_unset=True, include=set(MESSAGE_UPDATES))
        event = self._hook.read(self._adapter(user_id=bot.id), payload)
        if not isinstance(event, Event) or event.mentioned is not None:
            return event
        # Our username may cost a call to Telegram, so it is fetched only where it decides.
        policy = self._hook.policy(event)
        if policy.allow_bots != "mentions" or is_person(event, policy):
            return event
        username = (await bot.me()).username
        return self._hook.read(self._adapter(user_id=bot.id, username=username), payload)
