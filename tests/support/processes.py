"""Real gateways and real command lines, as child processes."""

import json
import os
import pty
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from textwrap import dedent

from .traffic import FIELDS, ROOT

ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("LOOPGUARD_")}
CLI = [sys.executable, "-m", "loopguard_db"]

_PRELUDE = """
import asyncio, json, os, signal, sys, time
from loopguard_db import *
from tests.support.traffic import *
URL, *ARGS = sys.argv[1:]
def say(value): print(json.dumps(value, default=str), flush=True)
def wait_for_start(): say("ready"); input()
"""


def script(code, *args):
    """The command for some Python, in which `URL` is the first argument and warnings are errors."""
    strict = ["-W", "error", "-W", "ignore:This process:DeprecationWarning"]
    return [sys.executable, *strict, "-c", _PRELUDE + dedent(code), *map(str, args)]


def run(command, *, env=None, cwd=ROOT, **options):
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | (env or {}),
        cwd=cwd,
        timeout=240,
        **options,
    )


def alembic_command(*args):
    return [sys.executable, "-m", "alembic", *args]


def alembic(database, *args):
    return run(alembic_command(*args), env={"LOOPGUARD_DATABASE_URL": database.url})


def on_terminal(command, env):
    """Run to a clean exit with standard error on a terminal, and give what was shown there."""
    screen, terminal = pty.openpty()
    env, shown = ENVIRONMENT | {"TERM": "xterm"} | env, b""
    with subprocess.Popen(command, stderr=terminal, env=env, cwd=ROOT) as process:
        os.close(terminal)
        with suppress(OSError):  # That is how Linux says that the other end is closed.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0, shown
    return shown.decode()


def run_script(code, *args):
    """Run to a clean and silent exit, and give what it said."""
    done = run(script(code, *args))
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Child(subprocess.Popen):
    def tell(self, line):
        print(line, file=self.stdin, flush=True)

    def hear(self):
        return json.loads(self.stdout.readline())

    def ask(self, **fields):
        self.tell(json.dumps(FIELDS | {"author": "bot"} | fields))
        return self.hear()


@contextmanager
def child(command, env=None):
    """A process that gets SIGKILL when the block ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Child(command, env=ENVIRONMENT | (env or {}), cwd=ROOT, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def gateway(database, *options):
    return child([*CLI, "check", "--database", database.url, *map(str, options)])


def race(count, code, *args):
    """Start copies of a script together, each with its number last in `ARGS`."""
    with ExitStack() as stack:
        children = [stack.enter_context(child(script(code, *args, n))) for n in range(count)]
        for process in children:
            assert process.hear() == "ready"
        for process in children:
            process.tell("go")
        return [process.hear() for process in children]
