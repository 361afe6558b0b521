"""`check`: its options. pipe.py does the work."""

import inspect
import os
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from . import options, output
from .output import count

if TYPE_CHECKING:
    from ..replay import Replay
    from .lines import Parse

_CHUNK = 2**18
_TYPED = click.core.ParameterSource.COMMANDLINE
_CHANNELS = ["discord", "slack", "matrix", "googlechat", "feishu", "telegram"]
_OWN_IDS = {
    "user-id": "our user id (all but Feishu)",
    "application-id": "our application id (Discord)",
    "bot-id": "our bot id (Slack)",
    "app-id": "our app id (Slack, Feishu)",
    "open-id": "our open id (Feishu)",
    "username": "our username (Telegram)",
    "room-id": "the room of events that name none (Matrix)",
    "account": "the receiving account",
    "scope": "the scope, if not the account",
}


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--replay", is_flag=True, help="Try the config on a log, in a scratch database.")
@click.option("--timeout", default=2.0, show_default=True, help="Seconds that a check may take.")
@click.option(
    "--on-error",
    type=click.Choice(["raise", "allow", "refuse", "fallback"]),
    default="raise",
    help="What a line gets when the database fails. Default: an error.",
)
# For the OpenClaw plugin, which gives its home folder. That mode finds its own files.
@click.option("--openclaw", type=click.Path(path_type=Path), hidden=True)
@options.config
@options.database
@click.option("--channel", type=click.Choice(_CHANNELS), help="Read this platform's raw payloads.")
@options.together(
    *(click.option(f"--{name}", help=f"With --channel: {text}.") for name, text in _OWN_IDS.items())
)
@click.option("--bot", "bots", multiple=True, help="With --channel: a sender that is a bot.")
@click.option("--human", "humans", multiple=True, help="With --channel: one that is a person.")
def check(
    file: BufferedReader,
    replay: bool,
    timeout: float,
    on_error: Literal["raise", "allow", "refuse", "fallback"],
    openclaw: Path | None,
    config: str | None,
    database: str,
    channel: str | None,
    **ids: Any,
) -> None:
    """Judge events given as JSON Lines, with one verdict a line.

    Reads FILE, or standard input. Each answer is flushed at once, so that a gateway in any
    language can keep this as a child process.
    """
    from ..blocking import BlockingLoopGuard
    from .lines import arrivals
    from .pipe import answer_all

    if sys.stdout is None:
        raise click.ClickException("Cannot write the answers: standard output is closed.")
    parse = _parser(channel, {name: value for name, value in ids.items() if value})
    if replay:
        from ..replay import Replay

        if click.get_current_context().get_parameter_source("database") is _TYPED:
            raise click.UsageError(
                "--replay judges a log on a scratch database, so it takes no --database. "
                "To judge the traffic that a database has stored, use the replay command."
            )
        trial = Replay(config)
        size = None
        if file.seekable():
            start, size = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(start)
        with output.progress("Replaying", size, shown=not sys.stdout.isatty()) as show:
            bad = answer_all(trial.engine, parse, arrivals(_chunks(file), show))
        _summarise(trial)
    else:
        if openclaw:
            from ..integrations.openclaw import guard_openclaw

            hosted = guard_openclaw(openclaw)  # It follows the config while this name holds it.
            guard = hosted.guard
        else:
            guard = BlockingLoopGuard(database, config, timeout=timeout, on_error=on_error)
        bad = answer_all(guard.engine, parse, arrivals(_chunks(file), lambda done: None))
    if bad:
        raise click.ClickException(f"{count(bad, 'line')} could not be judged.")


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    # Past the buffer if there is one: a thread that waits in it would crash Python's exit.
    read = file.raw.read if hasattr(file, "raw") else file.read
    return iter(lambda: read(_CHUNK) or b"", b"")


def _parser(channel: str | None, ids: dict[str, Any]) -> "Parse":
    from .lines import parse_event, payload_parser

    def flag(name: str) -> str:
        return f"--{name.removesuffix('s').replace('_', '-')}"

    if channel is None:
        if ids:
            raise click.UsageError(f"{flag(next(iter(ids)))} needs --channel.")
        return parse_event

    from ..channels import Channel, Options

    room_id = ids.pop("room_id", None) if channel == "matrix" else None
    adapter: Any = next(kind for kind in Channel.__subclasses__() if kind.name == channel)
    takes = inspect.signature(adapter).parameters
    for name in ids.keys() - takes.keys() - Options.__annotations__.keys():
        raise click.UsageError(f"{flag(name)} does not apply to {channel}.")
    for name, parameter in takes.items():
        needed = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if needed and name not in ids:
            raise click.UsageError(f"--channel {channel} needs {flag(name)}.")
    return payload_parser(adapter(**ids), room_id)


def _summarise(trial: "Replay") -> None:
    total, trips = count(trial.reasons.total(), "event"), count(trial.trips, "trip")
    output.say(f"Replayed {total}, with {trips}.", err=True)
    for reason, number in trial.reasons.most_common():
        output.say(f"{number:>12,}  {reason}", err=True)
