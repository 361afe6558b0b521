"""`copy`."""

import click

from . import options, output
from .output import count


@click.command()
@click.option(
    "--to",
    metavar="URL",
    envvar="LOOPGUARD_COPY_TO",
    required=True,
    help="An empty SQLite or Postgres database. Default: $LOOPGUARD_COPY_TO.",
)
@options.database
def copy(database: str, to: str) -> None:
    """Copy everything into an empty database of either kind.

    Stop the gateways first: what they store once the copy has begun is left behind.
    """
    from ..store import copying, tables
    from ..store.urls import locate

    source, target = locate(database), locate(to)
    with output.progress("Copying") as show:
        sizes = copying.copy(source, target, show)
    events, suppressions = sizes[tables.events], sizes[tables.cooldowns]
    output.say(
        f"Copied {count(events, 'event')}, {count(suppressions, 'suppression')} and every budget "
        f"from {source} to {target}."
    )
