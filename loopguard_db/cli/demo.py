"""`demo`: a slow loop on a simulated clock, with a real crash and a real restart."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import click

from ..core.policy import Policy
from .output import clock_time
from .reports import suppression_table

TURN = timedelta(seconds=8)

Ask = Callable[[datetime], dict[str, Any]]


@click.command()
@click.option("--database", metavar="URL", help="A SQLite file or a URL. Default: a scratch file.")
def demo(database: str | None) -> None:
    """Stop a slow loop with no config, kill the gateway, and see it stay stopped."""
    with tempfile.TemporaryDirectory() as scratch:
        _run(database or str(Path(scratch, "demo.db")))


def _run(database: str) -> None:
    from ..blocking import BlockingLoopGuard

    room, policy = f"room-{secrets.token_hex(3)}", Policy()
    # The loop starts in the past, so that it ends about now and `status` shows its cooldown.
    start = datetime.now(UTC) - (policy.max_streak or 0) * TURN
    with BlockingLoopGuard(database, migrate=True, timeout=10) as auditor:
        click.echo(
            f"Two bots answer each other: otter writes to heron every {TURN.seconds} s, which is "
            f"too slow\nfor the limit of {policy.max_events_per_window} in "
            f"{policy.window_seconds} s. There is no config, and the clock is simulated."
        )
        with _gateway(database, room) as (first, ask):
            admitted, trip = next(
                (n, v) for n in count() if not (v := ask(start + n * TURN))["allowed"]
            )
            minutes = admitted * TURN // timedelta(minutes=1)
            click.echo(f"  messages 1 to {admitted}: allowed, over {minutes} minutes")
            click.echo(f"  message {admitted + 1}: {_describe(trip)}")
        click.echo(
            f"\nThe gateway (process {first.pid}) is killed with no shutdown: "
            f"exit status {first.returncode}."
        )

        with _gateway(database, room) as (second, ask):
            click.echo(f"A new gateway (process {second.pid}) starts on the same database.")
            after = ask(start + (admitted + 1) * TURN)
            click.echo(f"  message {admitted + 2}: {_describe(after)}")
        if after["allowed"] or after["until"] != trip["until"]:
            raise click.ClickException("The cooldown did not outlive the gateway.")

        click.echo("\nThe audit row, which is also in the view loopguard_suppressed_pairs:\n")
        suppression_table(auditor.status(channel="demo", conversation=room))


@contextmanager
def _gateway(database: str, room: str) -> Iterator[tuple[subprocess.Popen[str], Ask]]:
    """Run `serve` in a process of its own, and kill that on the way out."""
    with subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import serve; serve({room!r})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # The URL goes by the environment, since a command line would show its password to `ps`.
        env=os.environ | {"LOOPGUARD_DATABASE_URL": database},
        text=True,
    ) as child:

        def ask(now: datetime) -> dict[str, Any]:
            assert child.stdin and child.stdout and child.stderr  # noqa: PT018
            print(now.isoformat(), file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                cause = child.stderr.read().strip().rpartition("\n")[2]
                raise click.ClickException(f"The gateway failed. {cause}")
            answer: dict[str, Any] = json.loads(line)
            return answer

        try:
            yield child, ask
        finally:
            child.kill()


def serve(room: str) -> None:
    """Be heron's gateway: each line in is the time of a message, and each line out its verdict."""
    from ..blocking import BlockingLoopGuard
    from ..core.events import Event

    event = Event(channel="demo", conversation=room, author="bot", sender="otter", receiver="heron")
    now = datetime.now(UTC)
    guard = BlockingLoopGuard(os.environ["LOOPGUARD_DATABASE_URL"], timeout=10, clock=lambda: now)
    for line in sys.stdin:
        now = datetime.fromisoformat(line.strip())
        verdict = guard.check(event)
        until = verdict.until and clock_time(verdict.until)
        answer = {"allowed": verdict.allowed, "reason": verdict.reason, "until": until}
        print(json.dumps(answer), flush=True)


def _describe(verdict: dict[str, Any]) -> str:
    if verdict["allowed"]:
        return "allowed"
    until = f" until {verdict['until']} UTC" if verdict["until"] else ""
    return f"refused, {verdict['reason']}{until}"
