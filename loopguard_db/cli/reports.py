"""`status`, `history` and `pairs`."""

import textwrap
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from ..core.text import printable
from . import options, output
from .output import clock_time

if TYPE_CHECKING:
    from ..records import PairActivity, Suppression

TABLE_ROWS = 50
PERIODS = 48
NOTE_WIDTH = 24

_report = options.together(
    options.filters,
    click.option(
        "--limit",
        type=click.IntRange(1, 10**9),
        metavar="N",
        help=f"Only the newest N rows. Default: {TABLE_ROWS} in a table, else all.",
    ),
    options.formats,
    options.database,
)


@click.command()
@_report
def status(database: str, form: str | None, limit: int | None, **where: Any) -> None:
    """Show what is suppressed now."""
    from ..records import Suppression

    found = options.existing(database).status(_fetch(form, limit), **where)
    if form:
        _data(form, Suppression, found)
    elif found:
        suppression_table(found[: limit or TABLE_ROWS])
        _mention_rest(found, limit)
    else:
        click.echo(f"Nothing{_matching(where)} is suppressed now.")


@click.command()
@_report
def history(database: str, form: str | None, limit: int | None, **where: Any) -> None:
    """Show past and running suppressions."""
    from ..records import Suppression

    found = options.existing(database).history(limit if form else None, **where)
    if form:
        _data(form, Suppression, found)
    elif found:
        suppression_table(found[: limit or TABLE_ROWS])
        _mention_rest(found, limit)
        _chart_suppressions(found)
    else:
        click.echo(f"No suppression{_matching(where)} is on record.")


@click.command()
@_report
def pairs(database: str, form: str | None, limit: int | None, **where: Any) -> None:
    """Show which bots have been talking, and how much."""
    from ..records import PairActivity

    guard = options.existing(database)
    found = guard.pairs(_fetch(form, limit), **where)
    if form:
        _data(form, PairActivity, found)
        return
    if not found:
        click.echo(f"No pair{_matching(where)} has stored events.")
        return
    _pair_table(found[: limit or TABLE_ROWS])
    _mention_rest(found, limit)
    if periods := guard.activity(PERIODS, **where):
        output.chart(
            periods[0].starts_at,
            periods[-1].ends_at,
            {"admitted": [p.admitted for p in periods], "dropped": [p.dropped for p in periods]},
        )


def _pair_table(found: Sequence["PairActivity"]) -> None:
    """It has a column for cost only if something was charged."""
    headers = ["Where", "Pair", "First, last (UTC)", "Admitted", "Dropped"]
    rows: list[list[output.Cell]] = [
        [
            [f"{pair.channel}/{pair.scope}", pair.conversation],
            [pair.bot_a, pair.bot_b],
            [clock_time(pair.first_seen), clock_time(pair.last_seen)],
            pair.admitted,
            pair.dropped,
        ]
        for pair in found
    ]
    if any(pair.cost for pair in found):
        headers.append("Cost")
        for row, pair in zip(rows, found, strict=True):
            row.append(Decimal(str(pair.cost)))
    output.table(headers, rows)


def suppression_table(found: Sequence["Suppression"]) -> None:
    output.table(
        ["ID", "Where", "Who", "Why and when (UTC)", "Dropped"],
        [
            [
                [str(s.id)],
                _where(s),
                _who(s),
                _why(s),
                s.dropped,
            ]
            for s in found
        ],
    )


def _where(s: "Suppression") -> list[str]:
    lines = [f"{s.channel}/{s.scope or '*'}", s.conversation or "*"]
    return [*lines, "in thread", s.thread] if s.thread else lines


def _who(s: "Suppression") -> list[str]:
    if s.bot_a:
        return [s.bot_a, s.bot_b] if s.bot_b else ["to or from", s.bot_a]
    return ["all bots, to", s.receiver] if s.receiver else ["all bots"]


def _limit(s: "Suppression") -> str:
    if s.window_seconds is None:
        return f"over {s.max_events_per_window} in a row"
    if s.max_events_per_window is None:
        return f"cost limit in {s.window_seconds} s"
    return f"over {s.max_events_per_window} in {s.window_seconds} s"


def _why(s: "Suppression") -> list[str]:
    if s.held_by:
        lines = [f"held by {s.held_by}", *_note(s.hold_note)]
    else:
        lines = [s.reason.value, _limit(s)]
    if s.observed:
        lines.append("only observed")
    lines.append(clock_time(s.started_at))
    end = s.released_at or s.ends_at
    if end is None:
        return [*lines, "until released"]
    lines.append(
        f"to {end:%H:%M:%S}" if end.date() == s.started_at.date() else f"to {clock_time(end)}"
    )
    if s.released_by:
        lines.append(f"released by {s.released_by}")
    return lines if s.note == s.hold_note else [*lines, *_note(s.note)]


def _note(text: str | None) -> list[str]:
    """Fold a note between its words only, since one of them may be an id or a link."""
    return textwrap.wrap(
        printable(text or ""), NOTE_WIDTH, break_long_words=False, break_on_hyphens=False
    )


def _chart_suppressions(found: Sequence["Suppression"]) -> None:
    first, last = found[-1].started_at, max(found[0].started_at, datetime.now(UTC))
    started, dropped = [0] * PERIODS, [0] * PERIODS
    for s in found:
        period = int((s.started_at - first) / (last - first) * (PERIODS - 1)) if last > first else 0
        started[period] += 1
        dropped[period] += s.dropped
    output.chart(first, last, {"started": started, "dropped": dropped})


def _fetch(form: str | None, limit: int | None) -> int | None:
    """A table asks for one row more than it shows, to learn whether there are more."""
    return limit if form else (limit or TABLE_ROWS) + 1


def _mention_rest(found: Sequence[object], limit: int | None) -> None:
    if len(found) > (limit or TABLE_ROWS):
        click.echo(f"These are the newest {limit or TABLE_ROWS}. For more, use --limit or --csv.")


def _matching(where: dict[str, Any]) -> str:
    return " that matches" if any(value is not None for value in where.values()) else ""


def _data(form: str, kind: type[Any], records: Sequence[object]) -> None:
    columns = [field.name for field in fields(kind)]
    output.data(form, columns, ({name: getattr(r, name) for name in columns} for r in records))
