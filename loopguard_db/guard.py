"""The guard: joins the config, the rule and the store."""

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, Self, Unpack

from . import rules
from .arguments import Activity, Hold, Options, Prune, Release, Report, checked
from .config import Config, ConfigSource
from .core.events import Event, Reason, Verdict
from .core.policy import Policy
from .core.text import folded, printable
from .core.times import MILLISECOND, to_ms
from .errors import ConfigError, StoreUnavailable
from .logs import Warnings, log_screened
from .records import Filter, Health, PairActivity, Period, Pruned, Suppression
from .store import Store, audit, holds, pruning
from .store.batching import Batcher
from .store.link import Link, T, Work
from .store.requests import Check, Note
from .store.tables import REVISIONS, room_key
from .store.urls import locate
from .store.waiters import Waiter


class LoopGuard:
    """Decides whether a bot should answer a message, and remembers that in a database.

    Use it in `async with`, or let it connect on first use and `close` it.

    Args:
        database: A file path, a `sqlite:///` URL or a `postgresql://` URL.
        config: A `Config`, a mapping or the path of a JSON5 file. None gives the defaults.
        migrate: Whether to create and upgrade the schema. By default, only for SQLite.
        timeout: Seconds that one check may take, all waits included.
        on_error: What a check does when the database fails or times out.
        retention: How long event rows are kept, unless their windows need longer.
        clock: Gives an aware datetime, in place of the database's clock.
    """

    def __init__(
        self,
        database: str | PathLike[str],
        config: ConfigSource = None,
        *,
        migrate: bool | None = None,
        timeout: float = 2.0,
        on_error: Literal["raise", "allow", "refuse"] = "raise",
        retention: timedelta = timedelta(days=7),
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        options = checked(
            Options,
            migrate=migrate,
            timeout=timeout,
            on_error=on_error,
            retention=retention,
            clock=clock,
        )
        self.config = config if isinstance(config, Config) else Config.load(config or {})
        self._store = Store(
            locate(database), options.migrate, options.timeout, options.retention // MILLISECOND
        )
        self._on_error = on_error
        self._clock = clock
        self._warnings = Warnings()
        weakref.finalize(self, self._store.close_soon).atexit = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._store.database}>"

    async def __aenter__(self) -> Self:
        try:
            await self._store.open()
        except StoreUnavailable as error:
            self._without_store(error)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the checks in flight, store who spoke, and disconnect until the next use."""
        await self._store.close()

    async def check(self, event: Event) -> Verdict:
        """Judge a message. What is decided is committed and flushed before this returns."""
        policy, verdict = self._screen(event)
        if verdict is not None:
            if policy.unattended and self._note_person(event, policy):
                self._store.batcher(asyncio.get_running_loop()).wake()
            return verdict
        batcher = self._store.batcher(asyncio.get_running_loop())
        answer: asyncio.Future[Verdict] = batcher.loop.create_future()
        try:
            self._enqueue(batcher, event, policy, answer)
            batcher.wake()
            return await answer
        except StoreUnavailable as error:
            return self._without_store(error)

    def _screen(self, event: Event) -> tuple[Policy, Verdict | None]:
        policy = self.config.policy(event.channel, event.account, event.conversation, event.aliases)
        verdict = rules.screen(event, policy)
        if verdict is not None:
            log_screened(event, verdict)
            if verdict is rules.UNIDENTIFIED:
                self._warnings.unidentified(event)
        return policy, verdict

    def _note_person(self, event: Event, policy: Policy) -> bool:
        if event.author != "human" or not (policy.enabled and event.scope and event.conversation):
            return False
        keep_ms = max(self._store.retention_ms, policy.longest_window_ms)
        self._store.notes.add(Note(event, self._injected_now(), keep_ms))
        return True

    def _enqueue(self, batcher: Batcher, event: Event, policy: Policy, waiter: Waiter) -> None:
        deadline = time.monotonic() + self._store.timeout
        check = Check(event, policy, self._injected_now(), waiter, deadline)
        if policy.unattended:
            check.note = self._store.notes.get(check.people_key)
        batcher.enqueue(check)

    def _without_store(self, error: StoreUnavailable) -> Verdict:
        if self._on_error == "raise":
            raise error
        self._warnings.outage(error, allowing=self._on_error == "allow")
        return Verdict(allowed=self._on_error == "allow", reason=Reason.STORE_UNAVAILABLE)

    def _injected_now(self) -> int | None:
        if self._clock is None:
            return None
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise ConfigError("clock must return an aware datetime, such as datetime.now(UTC).")
        return to_ms(now)

    async def status(self, limit: int | None = None, **where: Unpack[Filter]) -> list[Suppression]:
        """The suppressions that are running now, newest first."""
        report = checked(Report, limit=limit, **where)
        return await self._read(
            self._timed(lambda link, now: audit.suppressions(link, report, running_at=now))
        )

    async def history(self, limit: int | None = None, **where: Unpack[Filter]) -> list[Suppression]:
        """Every suppression, newest first. `since` keeps those that ran at or after it."""
        report = checked(Report, limit=limit, **where)
        return await self._read(lambda link: audit.suppressions(link, report))

    async def pairs(self, limit: int | None = None, **where: Unpack[Filter]) -> list[PairActivity]:
        """The pairs that have stored events, the most recently seen first."""
        report = checked(Report, limit=limit, **where)
        return await self._read(lambda link: audit.pairs(link, report))

    async def activity(self, periods: int = 48, **where: Unpack[Filter]) -> list[Period]:
        """The stored events from the first to the last, in up to so many equal periods."""
        report = checked(Activity, periods=periods, **where)
        return await self._read(lambda link: audit.activity(link, report))

    async def hold(
        self,
        channel: str,
        conversation: str | int,
        *,
        scope: str | None = None,
        pair: tuple[str | int, str | int] | None = None,
        duration: timedelta | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> Suppression:
        """Suppress the bots in a conversation, or one pair of them, in every process.

        With no `scope` it covers every scope, and with no `duration` it lasts until released.
        `by` defaults to the user that runs this process.
        """
        hold = checked(
            Hold,
            channel=channel,
            conversation=conversation,
            scope=scope,
            pair=pair,
            duration=duration,
            by=by,
            note=note,
        )
        if hold.pair and hold.pair[0] == hold.pair[1]:
            raise ConfigError("pair: Input should be two different bots")
        accounts = ["default", *self.config.channels.get(folded(channel), ())]
        if scope is not None and scope in accounts:
            accounts = [scope]
        if not any(self.config.policy(channel, a, conversation).enabled for a in accounts):
            raise ConfigError(
                f"A hold would have no effect: the config has enabled: false for "
                f"{printable(f'{channel} conversation {conversation}')}. `explain` shows where."
            )
        work = self._timed(lambda link, now: holds.hold(link, now, hold))
        async with self._store.session() as link:
            return await _transact(link, work, [room_key(hold.channel, hold.conversation)])

    async def release(
        self, id: int, *, by: str | None = None, note: str | None = None
    ) -> Suppression:
        """End a running suppression in every process. A cooldown's budget starts afresh."""
        release = checked(Release, id=id, by=by, note=note)
        work = self._timed(lambda link, now: holds.release(link, now, release))
        async with self._store.session() as link:
            found = await _transact(link, lambda link: holds.find(link, release.id))
            return await _transact(link, work, [room_key(found.channel, found.conversation)])

    async def prune(
        self,
        history_older_than: timedelta | None = None,
        *,
        progress: Callable[[Pruned], object] | None = None,
    ) -> Pruned:
        """Delete the expired events now and, if asked, the suppressions that ended long ago."""
        age = checked(Prune, history_older_than=history_older_than).history_older_than
        async with self._store.session() as link:
            now = self._injected_now()
            total = Pruned()
            async for total in pruning.prune(
                link, now, None if age is None else age // MILLISECOND
            ):
                if progress:
                    progress(total)
            return total

    async def doctor(self) -> Health:
        """Check the connection and the schema, and that each configured channel sends events."""

        async def examine(link: Link) -> Health:
            seen = dict.fromkeys(self.config.channels) | await audit.last_events(link)
            warnings = await link.warnings()
            if not seen:
                warnings.append("No events are stored. Does the gateway call check()?")
            warnings += [
                f"No events are stored for {printable(channel)}. Does its gateway call check()?"
                for channel, last in seen.items()
                if last is None
            ]
            return Health(str(self._store.database), REVISIONS[-1], seen, warnings)

        return await self._read(examine)

    async def _read(self, work: Work[T]) -> T:
        async with self._store.session() as link:
            return await _transact(link, work)

    def _timed(self, work: Callable[[Link, int], Awaitable[T]]) -> Work[T]:
        async def timed(link: Link) -> T:
            now = self._injected_now()
            return await work(link, await link.now() if now is None else now)

        return timed


async def _transact(link: Link, work: Work[T], locks: list[int] | None = None) -> T:
    return await link.transact(work, locks, time.monotonic() + (300 if locks is None else 30))
