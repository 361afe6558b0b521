"""The options that commands share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..core.times import LONGEST

if TYPE_CHECKING:
    from ..blocking import BlockingLoopGuard

F = TypeVar("F", bound=Callable[..., Any])


def duration(text: str) -> timedelta:
    """A length of time as people type it, such as `2 hours`, `2H` or `1h30m`."""
    return _duration(text, "give a duration with its unit, such as 90s, 30min, 1h30m or 7 days.")


def moment(text: str) -> datetime:
    """An ISO time, in UTC unless it says otherwise, or an age such as `2h` or `2 hours ago`."""
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        advice = "give an age with its unit, such as 2h, or a time such as 2027-01-02T03:00."
        return datetime.now(UTC) - _duration(re.sub(r"(?i) ago\s*$", "", text), advice)
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def _duration(text: str, advice: str) -> timedelta:
    from pytimeparse.timeparse import timeparse

    seconds = timeparse(text)
    if seconds is None:
        raise click.BadParameter(advice)
    if ":" in text:
        raise click.BadParameter(f"with a colon, that could be hours or minutes; {advice}")
    if re.fullmatch(r"[^a-zA-Z]*M\W*", text):
        raise click.BadParameter("M could be minutes or months. Write min, or give it in days.")
    if seconds < 0:
        raise click.BadParameter("a duration cannot be negative. Leave out the minus sign.")
    if seconds > LONGEST.total_seconds():
        raise click.BadParameter(f"a duration may be up to {LONGEST.days}d.")
    return timedelta(seconds=seconds)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


database = click.option(
    "--database",
    metavar="URL",
    envvar="LOOPGUARD_DATABASE_URL",
    default="loopguard.db",
    help="A SQLite file or a URL. Default: $LOOPGUARD_DATABASE_URL, else ./loopguard.db.",
)
config = click.option(
    "--config",
    metavar="FILE",
    envvar="LOOPGUARD_CONFIG",
    help="A JSON5 file, such as openclaw.json. Default: $LOOPGUARD_CONFIG.",
)
filters = together(
    click.option("--channel", help="Only this channel."),
    click.option("--scope", help="Only this scope."),
    click.option("--conversation", metavar="ID", help="Only this conversation."),
    click.option("--bot", metavar="ID", help="Only what concerns this bot."),
    click.option("--since", type=moment, metavar="WHEN", help="An age (2h) or a UTC time."),
)
formats = together(
    click.option("--json", "form", flag_value="json", help="Print a JSON array."),
    click.option("--csv", "form", flag_value="csv", help="Print CSV."),
)
signature = together(
    click.option("--by", metavar="NAME", help="Who is doing this. Default: your user name."),
    click.option("--note", help="Why."),
)


def existing(database: str, config: str | None = None) -> "BlockingLoopGuard":
    """A guard for an operator's command, which must never create or change a schema."""
    from ..blocking import BlockingLoopGuard

    return BlockingLoopGuard(database, config, migrate=False, timeout=10)
