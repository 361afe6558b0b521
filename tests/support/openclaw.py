"""The OpenClaw plugin in Node, with its real child, under a stand-in for OpenClaw."""

import json
import shlex
import time
from contextlib import contextmanager
from itertools import count

from .databases import SQLite
from .processes import CLI, child
from .programs import find
from .traffic import ROOT

PLUGIN = ROOT / "loopguard_db/integrations/openclaw/plugin"

_ids = count(1)


def message(**fields):
    """What OpenClaw knows of a bot's message."""
    return {
        "OriginatingChannel": "discord",
        "AccountId": "default",
        "ChatId": "room",
        "SenderId": "otter",
        "SenderIsBot": True,
        "MessageSid": str(next(_ids)),
        "Timestamp": int(time.time() * 1000),
    } | fields


def unflagged(sender="person", **fields):
    return message(SenderId=sender, SenderIsBot=None, **fields)


class Host:
    def __init__(self, home, process):
        self.home, self.process = home, process
        self.database = SQLite(home / "loopguard.db")
        self._log = []

    def call(self, *hook):
        self.process.tell(json.dumps(hook))
        while "level" in (heard := self.process.hear()):
            self._log.append(heard)
        return heard

    def passes(self, ctx):
        return not self.call("reply_dispatch", {"ctx": ctx, "sessionKey": "session"})["handled"]

    def logged(self, level):
        self.call("start")  # It does nothing a second time, but brings what has been logged.
        return [line["message"] for line in self._log if line["level"] == level]

    @property
    def child_id(self):
        return int((self.home / "child.pid").read_text())


def write_command(home):
    """A `loopguard-db` that leaves its process id in child.pid."""
    command = home / "loopguard-db"
    record = f"echo $$ > {shlex.quote(str(home / 'child.pid'))}"
    command.write_text(f'#!/bin/sh\n{record}\nexec {shlex.join(CLI)} "$@"\n')
    command.chmod(0o755)


@contextmanager
def openclaw_host(home, env=None):
    script = ROOT / "tests/support/openclaw_host.mjs"
    with child([find("node"), script, PLUGIN, home, home / "loopguard-db"], env) as process:
        host = Host(home, process)
        host.call("start")
        yield host
