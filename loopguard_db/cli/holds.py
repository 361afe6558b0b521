"""`hold` and `release`."""

from typing import TYPE_CHECKING, Any

import click

from . import options, output
from .output import clock_time, count

if TYPE_CHECKING:
    from ..blocking import BlockingLoopGuard
    from ..records import Suppression


@click.command()
@click.option("--all", "everything", is_flag=True, help="In every conversation.")
@click.option("--channel", help="Such as discord or slack. Default: every one.")
@click.option("--conversation", metavar="ID", help="The room or channel, by its id or an alias.")
@click.option("--scope", help="Only this scope. Default: every one.")
@click.option("--bot", metavar="ID", help="Only messages to or from this bot.")
@click.option("--pair", nargs=2, metavar="A B", help="Only these two bots. Default: all bots.")
@click.option(
    "--for", "duration", type=options.duration, help="Such as 2h. Default: until released."
)
@options.signature
@options.config
@options.database
def hold(
    database: str,
    config: str | None,
    everything: bool,
    channel: str | None,
    conversation: str | None,
    **what: Any,
) -> None:
    """Suppress the bots in a conversation, one bot, or all of them."""
    from ..engine.operations import Operations

    if everything and conversation is not None:
        raise click.UsageError("--all means every conversation. Leave out it or --conversation.")
    if not everything and conversation is None and what["bot"] is None and not what["pair"]:
        raise click.UsageError("Say what to hold: --conversation ID, --bot ID or --all.")
    guard = options.existing(database, config)
    # An empty id, as from an unset shell variable, must be refused and not taken for all.
    held = guard.hold(*("*" if id_ is None else id_ for id_ in (channel, conversation)), **what)
    until = f"{clock_time(held.ends_at)} UTC" if held.ends_at else "released"
    output.say(f"Holding {describe(held)} until {until}.")
    output.say(f"To end it: loopguard-db release {held.id}")

    reach = Operations(guard.engine).reach(held)
    if reach.events:
        output.say(f"It would have matched {count(reach.events, 'stored event')} of the last day.")
    else:
        output.say("No stored event matches this hold in the last day. It still holds.", err=True)
    for hint in reach.hints:
        output.say(hint, err=True)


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
