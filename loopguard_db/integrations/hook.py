"""What all hooks share: reading a payload, checking it, and passing the verdict on."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

from ..blocking import BlockingLoopGuard
from ..channels import Channel, Message, Options
from ..channels.fields import Payload
from ..core.events import Event, Reason, Verdict
from ..core.policy import Policy
from ..errors import ConfigError, LoopGuardError, PayloadError
from ..guard import LoopGuard
from ..observe import log

C = TypeVar("C", bound=Channel)
Guard = LoopGuard | BlockingLoopGuard
OnTrip = Callable[[Event, Verdict], object]
Reading = Event | Verdict | None
"""What a payload comes to: an event to check, a verdict that needs no check, or no message."""

UNREAD_PASSES = Verdict(allowed=True, reason=Reason.UNIDENTIFIED)
UNREAD_REFUSED = Verdict(allowed=False, reason=Reason.UNIDENTIFIED)


class MissingExtra(LoopGuardError, ImportError):
    """A hook's SDK is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This hook needs the module {error.name}. Install the extra loopguard-db[{extra}]."
        ) from error


class Hook:
    """Checks events for an SDK. Either kind of guard serves either kind of handler."""

    def __init__(self, guard: Guard, on_trip: OnTrip | None) -> None:
        if not isinstance(guard, Guard):
            raise ConfigError(f"A hook takes a guard first, not a {type(guard).__name__}.")
        self.guard = guard
        self._on_trip = on_trip

    def read(self, adapter: Channel, payload: Payload, aliases: Iterable[str] = ()) -> Reading:
        """Never raises `PayloadError`: what cannot be read passes, unless it is plainly a bot's."""
        try:
            message = next(adapter.messages(payload), None)
            if message is None:
                return None
            if message.written_now or not self._from_person(adapter, message, aliases):
                return adapter.event_of(message, aliases)
            return None  # A person's edit must not pass for that person speaking now.
        except PayloadError as error:
            verdict = self._unread(adapter, payload, aliases)
            outcome = "Refusing a bot's message" if refuses(verdict) else "Passing a message"
            log.warning("%s that cannot be read. %s", outcome, error)
            return verdict

    def _unread(self, adapter: Channel, payload: Payload, aliases: Iterable[str]) -> Verdict | None:
        with suppress(PayloadError):
            for message in adapter.messages(payload, strict=False):
                if not self._from_person(adapter, message, aliases):
                    return UNREAD_REFUSED
                if not message.written_now:
                    return None
        return UNREAD_PASSES

    def _from_person(self, adapter: Channel, message: Message, aliases: Iterable[str]) -> bool:
        config = self.guard.config
        policy = config.policy(adapter.name, adapter.account, message.conversation, aliases)
        return is_person(message, policy)

    def policy(self, event: Event) -> Policy:
        """The settings by which the guard will judge an event."""
        return self.guard.engine.policy(event)

    async def check(self, event: Reading) -> Verdict | None:
        if not isinstance(event, Event):
            return event
        verdict = await self.guard.engine.check(event)
        if verdict.tripped and self._on_trip:
            with _logging_failure():
                await finish(self._on_trip(event, verdict))
        return verdict

    def check_blocking(self, event: Reading) -> Verdict | None:
        if not isinstance(event, Event):
            return event
        verdict = self.guard.engine.check_blocking(event)
        if verdict.tripped and self._on_trip:
            with _logging_failure():
                if inspect.isawaitable(alert := self._on_trip(event, verdict)):
                    # In a thread, since a synchronous handler may be inside its SDK's own loop.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(asyncio.run, finish(alert)).result()
        return verdict


def is_person(message: Message | Event, policy: Policy) -> bool:
    """Whether the guard will take this for a person's, given the config's sender lists."""
    return policy.author(message.author, message.sender) == "human"


def adapters(kind: Callable[..., C], options: Options) -> Callable[..., C]:
    """Gives the adapter for our own ids, which an SDK knows only once messages arrive."""
    # A list that is given as a generator would be used up by the first adapter.
    options = cast(
        Options, {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    )
    kind(user_id="0", **options)  # So that a bad option fails now, and not for every message.
    return lru_cache(maxsize=1024)(partial(kind, **options))


def refuses(verdict: Verdict | None) -> bool:
    """What is no message has no verdict, and passes."""
    return verdict is not None and not verdict.allowed


def with_verdict(handler: Callable[..., Any]) -> Callable[..., Any]:
    """The handler, made to take `verdict=` whether it has such a parameter or not."""
    if "verdict" in inspect.signature(handler).parameters:
        return handler
    return lambda *args, verdict, **kwargs: handler(*args, **kwargs)


async def finish(result: Awaitable[Any] | object) -> Any:
    return await result if inspect.isawaitable(result) else result


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("on_trip failed. The verdict stands.")
