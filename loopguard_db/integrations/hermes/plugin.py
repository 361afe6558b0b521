"""Judges Hermes's messages, and charges each turn's tokens to the message that it answers."""

import logging
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...core.events import Event
from ..gateway import GatewayGuard
from .events import profile_of, to_event

# Hermes copies a task's context to the thread that runs its turn.
_cause: ContextVar[Event | None] = ContextVar("loopguard_cause", default=None)


class Plugin:
    """The guard of one gateway. No method raises, since Hermes would let the message pass."""

    def __init__(self, home: Path, profile: str, log: logging.Logger) -> None:
        self._profile = profile
        self._log = log
        self._started = GatewayGuard(home, lambda level, text: log.log(level, "%s", text))
        self._guard = self._started.guard

    def refuses(self, message: Any, runner: Any, adapter: Any = None) -> bool:
        """Whether to drop a message. If that cannot be judged, only a bot's is dropped.

        `adapter` is given for a message that arrives during a turn. Any other starts one.
        """
        is_bot = False
        try:
            if message.internal:  # Hermes's own, such as the end of a background job.
                return False
            is_bot = bool(message.source.is_bot)
            event = self._event(message, adapter)
            if adapter is None:
                _cause.set(event)
            is_bot = self._is_bot(event)
            if is_bot and _is_stranger(message, runner):
                return False
            return not self._guard.check(event).allowed
        except Exception:
            fate = "refused, since a bot sent it" if is_bot else "let through"
            self._log.exception("A message could not be judged, and was %s.", fate)
            return is_bot

    def start_queued_turn(self, message: Any, adapter: Any) -> None:
        """Note that the turn which this task runs next answers a message that had to wait."""
        if getattr(message, "internal", False):
            return  # It carries on the work of the turn before.
        try:
            _cause.set(self._event(message, adapter))
        except Exception:
            _cause.set(None)  # `refuses` has logged why.

    def charge_turn(self, tokens: int) -> None:
        """Charge one request to the model, on the thread that made it."""
        if event := _cause.get():
            try:
                self._guard.charge(event, tokens)
            except Exception:
                self._log.exception("A turn's tokens could not be charged.")

    def _event(self, message: Any, adapter: Any) -> Event:
        profile = message.source.profile or (adapter and profile_of(adapter))
        return to_event(message, profile or self._profile)

    def _is_bot(self, event: Event) -> bool:
        return self._guard.engine.policy(event).author(event.author, event.sender) == "bot"


def _is_stranger(message: Any, runner: Any) -> bool:
    """Whether Hermes is about to turn the sender away. Such a bot must not use up a ceiling."""
    is_authorized = getattr(runner, "_is_user_authorized", None)
    return is_authorized is not None and not is_authorized(message.source)
