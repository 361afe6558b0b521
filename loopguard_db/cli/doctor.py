"""`doctor`: one line for each finding, or one row in JSON and CSV."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from . import options, output
from .output import clock_time

if TYPE_CHECKING:
    from ..records import Health

_COLUMNS = (
    *("channel", "last_event", "status", "check", "detail"),
    *("scope", "conversation", "thread", "receiver", "length", "limit"),
)


@click.command()
@options.formats
@options.config
@options.database
def doctor(database: str, config: str | None, form: str | None) -> None:
    """Check the config and the database, that events arrive, and for long streaks."""
    findings = list(_findings(options.existing(database, config).doctor()))
    if form:
        output.data(form, _COLUMNS, findings)
        return
    for finding in findings:
        label = finding["channel"] if finding["check"] == "events" else finding["check"]
        output.say(f"{finding['status']:<9}{f'{label}: ' if label else ''}{finding['detail']}")


def _findings(health: "Health") -> Iterator[dict[str, Any]]:
    def finding(status: str, check: str | None, detail: str, **more: object) -> dict[str, Any]:
        told = {"status": status, "check": check, "detail": detail}
        return dict.fromkeys(_COLUMNS) | told | more

    unset = "the built-in defaults, since neither --config nor LOOPGUARD_CONFIG is given"
    yield finding("ok", "config", health.config or unset)
    yield finding("ok", "connection", health.database)
    yield finding("ok", "schema", f"revision {health.revision}")
    for channel, last in sorted(health.last_events.items()):
        detail = f"last event at {clock_time(last)} UTC" if last else "no events"
        yield finding("ok" if last else "note", "events", detail, channel=channel, last_event=last)
    for s in health.streaks:
        thread = f", thread {s.thread}" if s.thread else ""
        detail = (
            f"{s.length:,}{f' of {s.limit:,}' if s.limit else ''} to {s.receiver} "
            f"in {s.channel}/{s.scope} {s.conversation}{thread}"
        )
        yield finding("note", "streak", detail, **asdict(s))
    for warning in health.warnings:
        yield finding("warning", None, warning)
