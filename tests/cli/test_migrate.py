import os
import pty
import subprocess
from contextlib import suppress

from loopguard_db.store import schema
from loopguard_db.store.urls import locate
from tests.support.databases import in_thread
from tests.support.processes import CLI, ENVIRONMENT


def terminal_output(command):
    """What a command writes to standard error when that is a terminal."""
    ours, theirs = pty.openpty()
    env = ENVIRONMENT | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_migrate_shows_its_progress_on_a_terminal_only(cli, blank):
    in_thread(schema.upgrade, locate(blank.url), None, "0001")
    blank.sql(
        "INSERT INTO loopguard_events (pair_key, seen_ms, written_ms, expires_ms, deliveries, "
        "channel, scope, conversation, sender, receiver) "
        "VALUES (1, 1, 1, 2, 1, 'discord', 'default', 'room', 'otter', 'heron')"
    )
    shown = terminal_output([*CLI, "migrate", "--database", blank.url])
    assert "Migrating" in shown
    assert "100%" in shown
    assert cli("migrate", database=blank).stderr == ""
