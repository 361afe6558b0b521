"""`replay`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from . import options, output
from .output import count
from .reports import TABLE_ROWS

if TYPE_CHECKING:
    from ..engine.replaying import Replayed

COLUMNS = (
    *("channel", "scope", "conversation"),
    *("events", "admitted", "would_admit", "would_trip", "longest_streak"),
)


@click.command()
@options.config
@options.filters
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"Only the N most recently active. Default: {TABLE_ROWS} rows in a table, else all.",
)
@options.formats
@options.database
def replay(
    database: str, config: str | None, form: str | None, limit: int | None, **where: Any
) -> None:
    """Show what other settings would have done to the stored traffic.

    It changes nothing. The filters choose which events are reported: those are still judged
    among all the others that share their budgets.
    """
    from ..arguments import Where, checked
    from ..config import Config
    from ..engine import replaying
    from ..store import schema
    from ..store.urls import locate

    settings, wanted = Config.load(config or {}), checked(Where, **where)
    with (
        schema.connect_as_operator(locate(database)) as connection,
        output.progress("Replaying") as show,
    ):
        found = replaying.replay(connection, settings, wanted, show)[:limit]
    if form:
        output.data(
            form, COLUMNS, ({name: getattr(row, name) for name in COLUMNS} for row in found)
        )
    elif found:
        _table(found, limit or TABLE_ROWS)
    else:
        filtered = any(value is not None for value in where.values())
        click.echo("No stored event matches." if filtered else "No events are stored.")


def _table(found: Sequence["Replayed"], most: int) -> None:
    """Those that would change come first, since a table may not have room for all."""
    shown = sorted(found, key=lambda row: row.would_admit == row.admitted)[:most]
    output.table(
        ["Where", "Events", "Admitted", "Would admit", "Would trip", "Longest streak"],
        [
            [
                [f"{row.channel}/{row.scope}", row.conversation],
                row.events,
                row.admitted,
                row.would_admit,
                row.would_trip,
                row.longest_streak,
            ]
            for row in shown
        ],
    )
    events = count(sum(row.events for row in found), "event")
    before, after = sum(row.admitted for row in found), sum(row.would_admit for row in found)
    changed = sum(row.would_admit != row.admitted for row in found)
    click.echo(f"\nThese settings would admit {after:,} of {events}, against {before:,}.")
    click.echo(f"That is a change in {changed:,} of {count(len(found), 'conversation')}.")
    if len(found) > most:
        click.echo(f"The table has {most} of them. For more, use --limit or --csv.")
