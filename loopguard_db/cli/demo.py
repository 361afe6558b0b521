"""`demo`: a real loop, a real crash and a real restart."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import click

from .reports import suppression_table

Ask = Callable[[int], dict[str, Any]]


@click.command()
@click.option("--database", metavar="URL", help="A SQLite file or a URL. Default: a scratch file.")
def demo(database: str | None) -> None:
    """Run a loop, kill the gateway, and see the cooldown hold."""
    with tempfile.TemporaryDirectory() as scratch:
        _run(database or str(Path(scratch, "demo.db")))


def _run(database: str) -> None:
    from ..blocking import BlockingLoopGuard

    room = f"room-{secrets.token_hex(3)}"
    with BlockingLoopGuard(database, migrate=True) as auditor:
        click.echo("Two bots, otter and heron, answer each other as fast as they can.")
        with _gateway(database, room) as (pid, ask):
            number, trip = next((n, v) for n in count(1) if not (v := ask(n))["allowed"])
            click.echo(f"  messages 1 to {number - 1}: allowed")
            click.echo(f"  message {number}: {_describe(trip)}")
        click.echo(f"\nThe gateway (process {pid}) is killed in mid-cooldown, with no shutdown.")

        with _gateway(database, room) as (pid, ask):
            click.echo(f"A new gateway (process {pid}) starts on the same database.")
            after = ask(number + 1)
            click.echo(f"  message {number + 1}: {_describe(after)}")
        if after["allowed"] or after["until"] != trip["until"]:
            raise click.ClickException("The cooldown did not outlive the gateway.")

        click.echo("\nThe audit row, which is also in the view loopguard_suppressed_pairs:\n")
        suppression_table(auditor.status(channel="demo", conversation=room))


@contextmanager
def _gateway(database: str, room: str) -> Iterator[tuple[int, Ask]]:
    """Run `check` as a gateway would, and kill it on the way out."""
    # The URL goes by the environment, since a command line would show its password to `ps`.
    environment = os.environ | {"LOOPGUARD_DATABASE_URL": database, "LOOPGUARD_CONFIG": ""}
    with subprocess.Popen(
        [sys.executable, "-m", "loopguard_db", "check"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
    ) as child:

        def ask(number: int) -> dict[str, Any]:
            assert child.stdin and child.stdout and child.stderr  # noqa: PT018
            sender, receiver = ("otter", "heron") if number % 2 else ("heron", "otter")
            event = {"channel": "demo", "conversation": room, "author": "bot", "message_id": number}
            print(
                json.dumps(event | {"sender": sender, "receiver": receiver}),
                file=child.stdin,
                flush=True,
            )
            line = child.stdout.readline()
            answer: dict[str, Any] = json.loads(line) if line else {"error": child.stderr.read()}
            if "error" in answer:
                raise click.ClickException(f"The gateway failed. {answer['error']}")
            return answer

        try:
            yield child.pid, ask
        finally:
            child.kill()


def _describe(verdict: dict[str, Any]) -> str:
    if verdict["allowed"]:
        return "allowed"
    return f"refused, {verdict['reason']} until {verdict['until']}"
