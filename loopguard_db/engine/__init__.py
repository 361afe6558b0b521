"""The check, for both guards: screen an event, hand it to the worker, and make a verdict of that.

    Event -> screen -> queue -> load -> decide -> commit -> Verdict
                         ^------ those that lost a race ---'

This module runs in the caller. `worker.py` has a thread of its own, and takes each batch through
`batch.py`, which joins the rule (`core/rules.py`) to the store.
"""

import asyncio
import time
from datetime import datetime
from typing import TypeVar

from .. import runtime
from ..arguments import Amount, Options, checked
from ..config import ConfigSource
from ..config.watching import LiveConfig
from ..core import rules, verdicts
from ..core.events import Event, Reason, Verdict
from ..core.keys import Ids
from ..core.policy import MILLION, Policy
from ..core.requests import Charge, Check, Connect, Person, new_check
from ..core.rules import Trip
from ..core.times import MILLISECOND, to_ms
from ..errors import ConfigError, StoreUnavailable
from ..observe import Observer
from ..store.connection import Database
from .connector import LONGEST_CONNECT, Settings
from .fallback import Fallback
from .waiters import Answer, ThreadWaiter, Waiter
from .worker import Worker

W = TypeVar("W", bound=Waiter)


class Engine:
    """One guard's settings and worker. Its methods are safe from any thread."""

    worker: Worker

    def __init__(
        self,
        database: Database,
        config: ConfigSource,
        options: Options,
        observer: Observer | None = None,
    ) -> None:
        self.live = LiveConfig(config)
        migrate = database.embedded if options.migrate is None else options.migrate
        self.settings = Settings(
            database, migrate, options.timeout, options.retention // MILLISECOND
        )
        self._on_error = options.on_error
        self._clock = options.clock
        self._observer = observer or Observer()
        self.forked()
        runtime.register(self, polled=self.live.path is not None)

    def __del__(self) -> None:
        if hasattr(self, "worker"):
            self._retire(self.worker)

    async def check(self, event: Event) -> Verdict:
        check = self.screen(event)
        if isinstance(check, Verdict):
            return check
        return self.verdict(check, await self.submit(check, new_future()))

    def check_blocking(self, event: Event) -> Verdict:
        check = self.screen(event)
        if isinstance(check, Verdict):
            return check
        return self.verdict(check, self.submit(check, ThreadWaiter()).wait())

    def policy(self, event: Event) -> Policy:
        """The settings by which an event is judged."""
        return self.live.config.policy(
            event.channel, event.account, event.conversation, event.aliases
        )

    def screen(self, event: Event) -> Verdict | Check:
        """Give the verdict if it needs no database, or else the request to submit."""
        policy = self.policy(event)
        verdict = rules.screen(event, policy)
        if verdict is None:
            sent = None if event.sent_at is None else to_ms(event.sent_at)
            return new_check(event, policy, self.injected_now(), sent, time.monotonic())
        if verdict is verdicts.HUMAN:
            self._hear(event, policy)
        self._observer.screened(event, verdict)
        return verdict

    def submit(self, request: Check | Charge, waiter: W) -> W:
        """Have `waiter` answered. Requests are decided in the order in which they are submitted."""
        if not (self._fallback and self._fallback.submit(request, waiter)):
            self.worker.submit(request, waiter)
        return waiter

    def verdict(self, check: Check, answer: Answer) -> Verdict:
        """Make a verdict of the answer to a check, or raise, as `on_error` says."""
        if self._fallback and self._fallback.outage:
            self._observer.outage(self._fallback.outage, self._on_error)
        if isinstance(answer, Trip):
            self._observer.tripped(
                check.event, answer, bool(self._fallback and self._fallback.outage)
            )
            answer = answer.verdict
        elif not isinstance(answer, Verdict):
            self._tolerate(answer)
            answer = Verdict(allowed=self._on_error == "allow", reason=Reason.STORE_UNAVAILABLE)
        self._observer.judged(check, answer)
        return answer

    def screen_charge(self, event: Event, amount: object) -> Charge | None:
        """Give the request to submit, or None if the event cannot have been admitted."""
        millionths = round(checked(Amount, amount=amount).amount * MILLION)
        policy = self.policy(event)
        verdict = rules.screen(event, policy)
        # The id finds the admitted event even if this copy does not say that it addressed us.
        if verdict is None or (verdict is verdicts.NOT_MENTIONED and event.message_id):
            return Charge(Ids.of(event), self.injected_now(), policy, event.message_id, millionths)
        return None

    def charged(self, answer: Answer) -> bool:
        if not isinstance(answer, bool):
            self._tolerate(answer)
        return answer is True

    def connect(self, waiter: W) -> W:
        self.worker.submit(Connect(), waiter, LONGEST_CONNECT)
        return waiter

    def connected(self, answer: Answer) -> None:
        if isinstance(answer, StoreUnavailable) and self._fallback:
            self._observer.outage(answer, self._on_error)
        elif answer is not None:
            self._tolerate(answer)

    def start_closing(self) -> Worker:
        """Give the worker to `join`. Later calls get a new one, so they cannot keep it busy."""
        old, self.worker = self.worker, self._new_worker()
        self._retire(old)
        return old

    def close(self) -> None:
        self.start_closing().join()

    def reload(self, config: ConfigSource) -> None:
        self.live.reload(config)
        runtime.register(self, polled=self.live.path is not None)

    def poll(self) -> None:
        self.live.poll()

    def forked(self) -> None:
        """Start with no thread, no connection and nothing waiting."""
        self._fallback = Fallback(self.settings) if self._on_error == "fallback" else None
        self.worker = self._new_worker()

    def injected_now(self) -> int | None:
        if self._clock is None:
            return None
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise ConfigError("clock must return an aware datetime, such as datetime.now(UTC).")
        return to_ms(now)

    def _hear(self, event: Event, policy: Policy) -> None:
        # An edit is not a person speaking now.
        if event.edit or not (policy.enabled and event.scope and event.conversation):
            return
        ids = Ids(event.channel, event.scope, event.conversation, event.thread or "")
        sent = None if event.sent_at is None else to_ms(event.sent_at)
        person = Person(ids, self.injected_now(), policy, sent, time.monotonic())
        self.worker.submit_person(person)
        if self._fallback:
            self._fallback.submit_person(person)

    def _tolerate(self, error: Answer) -> None:
        """Raise a failure, unless it is an outage and `on_error` says to carry on."""
        assert isinstance(error, Exception)
        if not isinstance(error, StoreUnavailable):
            raise error
        self._observer.outage(error, self._on_error)
        # Under "fallback", only a failure of the scratch database too comes this far.
        if self._on_error in ("raise", "fallback"):
            raise error

    def _new_worker(self) -> Worker:
        return Worker(self.settings, self._fallback.divert if self._fallback else None)

    def _retire(self, worker: Worker) -> None:
        worker.retire()
        if self._fallback:
            self._fallback.retire()


def new_future() -> asyncio.Future[Answer]:
    return asyncio.get_running_loop().create_future()
