"""`migrate`, `release`, `hold`, `doctor` and `prune`."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from . import options, output
from .output import clock_time, count

if TYPE_CHECKING:
    from ..blocking import BlockingLoopGuard
    from ..records import Suppression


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
        schema.upgrade(target)
        output.say(f"{target} is up to date, at revision {REVISIONS[-1]}.")


@click.command()
@click.argument("ids", metavar="[ID]...", type=int, nargs=-1)
@click.option("--all", "everything", is_flag=True, help="All that runs within the filters.")
@options.filters
@options.signature
@options.database
def release(
    database: str,
    ids: tuple[int, ...],
    everything: bool,
    by: str | None,
    note: str | None,
    **where: Any,
) -> None:
    """End suppressions now. `status` shows the IDs.

    --all leaves running whatever is wider than its filters, such as a hold on every conversation
    when you name one.
    """
    if bool(ids) == everything:
        raise click.UsageError("Give either the IDs that `status` shows, or --all.")
    if ids and any(value is not None for value in where.values()):
        raise click.UsageError("Filters go with --all, not with IDs.")
    guard = options.existing(database)
    if everything:
        ended = guard.release_all(by=by, note=note, **where)
        left = guard.status(**where)
    else:
        ended = guard.release_many(ids, by=by, note=note)
        places = {(s.channel, s.conversation) for s in ended}
        left = [s for place in places for s in _running_in(guard, *place)]
    for s in ended:
        output.say(f"Released {s.id} ({s.reason}): {describe(s)}.")
    if not ended:
        output.say("Nothing was released.")
    for _, s in sorted({s.id: s for s in left}.items()):
        output.say(f"Still running: {s.id} ({s.reason}): {describe(s)}.")


def _running_in(
    guard: "BlockingLoopGuard", channel: str, conversation: str | None
) -> list["Suppression"]:
    return guard.status(
        channel=None if channel == "*" else channel,
        conversation=None if conversation == "*" else conversation,
    )


def describe(s: "Suppression") -> str:
    """Whom a suppression stops, and where, in a few words."""
    if s.bot_a:
        who = f"{s.bot_a} and {s.bot_b}" if s.bot_b else f"messages to or from {s.bot_a}"
    else:
        who = f"all bots to {s.receiver}" if s.receiver else "all bots"
    if s.conversation in (None, "*"):
        where = "every channel" if s.channel == "*" else f"all of {s.channel}"
    elif s.channel == "*":
        where = f"{s.conversation} on any channel"
    else:
        where = f"{s.channel} {s.conversation}"
    narrower = [f"{name} {id_}" for name, id_ in [("thread", s.thread), ("scope", s.scope)] if id_]
    return ", ".join([f"{who} in {where}", *narrower])


@click.command()
@click.option("--channel", required=True, help="Such as discord or slack.")
@click.option("--conversation", required=True, metavar="ID", help="The room, channel or thread.")
@click.option("--scope", help="Only this scope. Default: every one.")
@click.option("--pair", nargs=2, metavar="A B", help="Only these two bots. Default: all bots.")
@click.option(
    "--for", "duration", type=options.duration, help="Such as 2h. Default: until released."
)
@options.signature
@options.config
@options.database
def hold(database: str, config: str | None, **what: Any) -> None:
    """Suppress the bots in a conversation."""
    guard = options.existing(database, config)
    held = guard.hold(**what)
    who = f"{held.bot_a} and {held.bot_b}" if held.bot_a else "all bots"
    until = f"{clock_time(held.ends_at)} UTC" if held.ends_at else "released"
    output.say(f"Holding {who} in {held.channel} {held.conversation} until {until}.")
    output.say(f"To end it: loopguard-db release {held.id}")
    if not guard.pairs(
        1, channel=held.channel, scope=held.scope, conversation=held.conversation, bot=held.bot_a
    ):
        output.say("No stored event matches this hold. Compare its ids with `pairs`.", err=True)


@click.command()
@options.formats
@options.config
@options.database
def doctor(database: str, config: str | None, form: str | None) -> None:
    """Check the config, the database, and that events arrive."""
    health = options.existing(database, config).doctor()
    channels = sorted(health.last_events.items())
    if form:
        rows = ({"channel": channel, "last_event": last} for channel, last in channels)
        output.data(form, ["channel", "last_event"], rows)
    else:
        output.say(f"ok       config: {config or 'the built-in defaults'}")
        output.say(f"ok       connection: {health.database}")
        output.say(f"ok       schema: revision {health.revision}")
        for channel, last in channels:
            if last:
                output.say(f"ok       {channel}: last event at {clock_time(last)} UTC")
    for warning in health.warnings:
        output.say(f"warning  {warning}", err=bool(form))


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
