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

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = r"(\d{1,12}(?:\.\d+)?) ?([smhdw]) ?"


def duration(text: str) -> timedelta:
    if not re.fullmatch(f"({_TERM})+", text):
        raise click.BadParameter("give a duration such as 90s, 15m, 2h, 1h30m or 7d.")
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_TERM, text))
    if seconds > LONGEST.total_seconds():
        raise click.BadParameter(f"a duration may be up to {LONGEST.days}d.")
    return timedelta(seconds=seconds)


def moment(text: str) -> datetime:
    if text[-1:] in _SECONDS:
        return datetime.now(UTC) - duration(text)
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            "give an age such as 2h, or a time such as 2027-01-02T03:00."
        ) from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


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
