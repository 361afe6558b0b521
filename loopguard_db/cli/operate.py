"""`migrate` and `prune`."""

from datetime import timedelta

import click

from . import options, output
from .output import count


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL for an empty database instead.")
@options.database
def migrate(database: str, sql: bool) -> None:
    """Create or upgrade the schema."""
    from ..store import schema
    from ..store.tables import REVISIONS
    from ..store.urls import locate

    target = locate(database)
    if sql:
        click.echo(schema.upgrade_sql(target), nl=False)
    else:
        with output.progress("Migrating") as show:
            schema.upgrade(target, show)
        output.say(f"{target} is up to date, at revision {REVISIONS[-1]}.")


@click.command()
@click.option(
    "--history-older-than",
    type=options.duration,
    metavar="AGE",
    help="Also delete suppressions that ended this long ago, such as 90d.",
)
@options.database
def prune(database: str, history_older_than: timedelta | None) -> None:
    """Delete expired events now, and old history if asked."""
    with output.progress("Pruning") as show:
        pruned = options.existing(database).prune(
            history_older_than, progress=lambda so_far: show(so_far.events + so_far.cooldowns)
        )
    events, ended = count(pruned.events, "expired event"), count(pruned.cooldowns, "suppression")
    click.echo(f"Deleted {events} and {ended}.")
