"""What an operator asks of a guard: reports, holds, releases and pruning.

Each call blocks, and has a connection of its own, so that it never holds up a check. The guards
offer these methods as their own.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Unpack

from ..arguments import Activity, Hold, Prune, Release, Report, Signed, Where, checked
from ..core import requests
from ..core.events import Reason
from ..core.holds import ALL
from ..core.keys import Ids
from ..core.text import printable
from ..core.times import DAY_MS, MILLISECOND
from ..errors import ConfigError, LoopGuardError, StoreUnavailable
from ..records import Filter, Health, PairActivity, Period, Pruned, Suppression
from ..store import audit, holds, pruning, recent, schema
from ..store.connection import Connection, Row
from ..store.tables import REVISIONS
from . import Engine, doctor
from .connector import LONGEST_CONNECT
from .places import places
from .queue import MAX_BATCH
from .reach import Reach, reach
from .waiters import ThreadWaiter

PATIENCE = 30.0
"""Seconds that an operator's call waits for a lock."""


class Operations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def status(self, limit: int | None = None, **where: Unpack[Filter]) -> list[Suppression]:
        """The suppressions that are running now, newest first.

        A filter also keeps the wider ones that cover what it names, such as a hold on everything.
        """
        report = checked(Report, limit=limit, **where)
        with self._transaction() as connection:
            return audit.suppressions(connection, report, running_at=self._now(connection))

    def history(self, limit: int | None = None, **where: Unpack[Filter]) -> list[Suppression]:
        """Every suppression, newest first. `since` keeps those that ran at or after it."""
        report = checked(Report, limit=limit, **where)
        with self._transaction() as connection:
            return audit.suppressions(connection, report)

    def pairs(self, limit: int | None = None, **where: Unpack[Filter]) -> list[PairActivity]:
        """The pairs that have stored events, the most recently seen first."""
        report = checked(Report, limit=limit, **where)
        with self._transaction() as connection:
            return audit.pairs(connection, report)

    def activity(self, periods: int = 48, **where: Unpack[Filter]) -> list[Period]:
        """The stored events from the first to the last, in up to so many equal periods."""
        report = checked(Activity, periods=periods, **where)
        with self._transaction() as connection:
            return audit.activity(connection, report)

    def hold(
        self,
        channel: str,
        conversation: str | int,
        *,
        scope: str | None = None,
        pair: tuple[str | int, str | int] | None = None,
        bot: str | int | None = None,
        duration: timedelta | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> Suppression:
        """Suppress the bots in a conversation, in every process, and give the new hold.

        `"*"` as the channel or the conversation means all of them. `scope` narrows the hold to one
        scope, `pair` to two bots, and `bot` to the messages to or from one. With no `duration` it
        lasts until released. `by` defaults to the user that runs this process.

        Raises `ConfigError` for a bad argument, or where `enabled: false` would make it useless.
        """
        hold = checked(
            Hold,
            channel=channel,
            conversation=conversation,
            scope=scope,
            pair=pair,
            bot=bot,
            duration=duration,
            by=by,
            note=note,
        )
        if hold.pair and (hold.bot or hold.pair[0] == hold.pair[1]):
            raise ConfigError("pair: Input should be two different bots, and come without bot")
        if hold.pair and ALL in hold.pair:
            raise ConfigError("pair: Input should be two ids. For all of one bot's, use bot")
        hold.scope, hold.bot = (None if id_ == ALL else id_ for id_ in (hold.scope, hold.bot))
        self._refuse_if_disabled(hold)
        with self._transaction(write=True) as connection:
            return holds.place(connection, self._now(connection), hold)

    def release(self, id: int, *, by: str | None = None, note: str | None = None) -> Suppression:
        """End a running suppression in every process, and give it as it now stands.

        A cooldown's budget starts afresh. Raises `LoopGuardError` if it is not running.
        """
        return self.release_many([id], by=by, note=note)[0]

    def release_many(
        self, ids: Iterable[int], *, by: str | None = None, note: str | None = None
    ) -> list[Suppression]:
        """`release` several at once. If any is not running, it raises and releases none."""
        release = checked(Release, ids=list(dict.fromkeys(ids)), by=by, note=note)
        with self._connect() as connection:
            with connection.transaction():
                now, rows = self._now(connection), holds.find(connection, release.ids)
            for id_ in release.ids:
                _refuse_unless_running(id_, rows.get(id_), now)
            return self._release(connection, [rows[id_] for id_ in release.ids], release)

    def release_all(
        self, *, by: str | None = None, note: str | None = None, **where: Unpack[Filter]
    ) -> list[Suppression]:
        """`release` all that is running within the filters, and give those, oldest first.

        Unlike a report, this leaves out whatever reaches further than a filter: naming a
        conversation ends no ceiling, and naming a bot ends no hold on a whole room. `since` keeps
        those that started at or after it.
        """
        signed, within = checked(Signed, by=by, note=note), checked(Where, **where)
        with self._connect() as connection:
            with connection.transaction():
                rows = holds.running_within(connection, self._now(connection), within)
            return self._release(connection, rows, signed)

    def prune(
        self,
        history_older_than: timedelta | None = None,
        *,
        progress: Callable[[Pruned], object] | None = None,
    ) -> Pruned:
        """Delete the expired events now and, if asked, the suppressions that ended long ago.

        No budget changes. `progress` is given the totals so far after each step.
        """
        age = checked(Prune, history_older_than=history_older_than).history_older_than
        total = Pruned()
        with self._connect() as connection:
            with connection.transaction():
                now = self._now(connection)
            for total in pruning.prune(
                connection, now, None if age is None else age // MILLISECOND
            ):
                if progress:
                    progress(total)
        return total

    def doctor(self) -> Health:
        """Check the config, the connection and the schema, and that each channel sends events.

        It also finds the longest running streaks. It only reads, so an auditor's role can run it.
        """
        live = self._engine.live
        config, streaks, heard = live.config, [], {}
        with self._connect() as connection:
            warnings = self._engine.settings.database.warnings(connection)
            with connection.transaction():
                seen = dict.fromkeys(config.channels) | audit.last_events(connection)
            silent = [name for name, last in seen.items() if last is None] if seen else [ALL]
            try:
                with connection.transaction():
                    streaks = doctor.longest_streaks(connection, config, self._now(connection))
                    for name in silent:
                        heard[name] = doctor.people_heard(
                            connection, config, name, any_events=any(seen.values())
                        )
            except StoreUnavailable as error:  # An auditor may have no grant on the budgets' state.
                warnings.append(f"Running streaks cannot be shown. {error}")
        warnings += [doctor.why_silent(config, name, heard.get(name)) for name in silent]
        return Health(
            database=str(self._engine.settings.database),
            revision=REVISIONS[-1],
            last_events=seen,
            warnings=warnings + doctor.refill_warnings(config),
            config=None if live.path is None else str(live.path),
            streaks=streaks,
        )

    def reach(self, held: Suppression) -> Reach:
        """How many stored events of the last day a hold would have matched, and if none, why."""
        with self._transaction() as connection:
            traffic = recent.traffic(connection, self._now(connection) - DAY_MS)
        return reach(held, traffic)

    def _refuse_if_disabled(self, hold: Hold) -> None:
        within = places(self._engine.live.config, hold.channel, hold.scope, hold.conversation)
        if not any(place.policy.enabled for place in within):
            where = "every channel" if hold.channel == ALL else hold.channel
            if hold.conversation != ALL:
                where += f" conversation {hold.conversation}"
            raise ConfigError(
                "A hold would have no effect: the config has enabled: false for "
                f"{printable(where)}. `explain` shows where."
            )

    def _release(self, connection: Connection, rows: list[Row], by: Signed) -> list[Suppression]:
        # Through the worker, since restarting a budget can race with a check.
        for start in range(0, len(rows), MAX_BATCH):
            for waiter in [self._end(row, by) for row in rows[start : start + MAX_BATCH]]:
                if isinstance(error := waiter.wait(), Exception):
                    raise error
        ids = [row["id"] for row in rows]
        with connection.transaction():
            ended = holds.find(connection, ids)
        return [audit.suppression(ended[id_]) for id_ in ids if id_ in ended]

    def _end(self, row: Row, release: Signed) -> ThreadWaiter:
        names = ("channel", "scope", "conversation", "thread", "bot_a")
        ids = Ids._make(
            (*(row[name] or "" for name in names), row["receiver"] or row["bot_b"] or "")
        )
        clock, waiter = self._engine.injected_now(), ThreadWaiter()
        request = requests.Release(
            ids, clock, row["key"], Reason(row["reason"]), release.by, release.note
        )
        self._engine.worker.submit(request, waiter, PATIENCE)
        return waiter

    def _now(self, connection: Connection) -> int:
        injected = self._engine.injected_now()
        return connection.now() if injected is None else injected

    def _connect(self) -> Connection:
        settings = self._engine.settings
        allowance = max(LONGEST_CONNECT, settings.timeout)
        return schema.connect(
            settings.database, migrate=settings.migrate, allowance=allowance, patience=PATIENCE
        )

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Connection]:
        with self._connect() as connection, connection.transaction(write=write):
            yield connection


def _refuse_unless_running(id_: int, row: Row | None, now: int) -> None:
    if row is None:
        raise LoopGuardError(f"There is no suppression {id_}. `status` lists those that run.")
    if row["released_ms"] is not None or row["ends_ms"] <= now:
        over = audit.suppression(row)
        how, when = (
            ("was released", over.released_at) if over.released_at else ("ended", over.ends_at)
        )
        raise LoopGuardError(f"Suppression {id_} {how} at {when:%Y-%m-%d %H:%M:%S} UTC.")
