"""The Matrix bot in docs/channels.md, twice over, on a real Synapse."""

import json
import re
import sys
from collections import Counter
from contextlib import ExitStack

from loopguard_db import BlockingLoopGuard
from tests.gateways.rig.programs import wait_until
from tests.gateways.rig.synapse import PASSWORD, synapse
from tests.support.processes import child
from tests.support.traffic import ROOT, settings


def write_example(folder, url, name, peer):
    """The example as a reader would adapt it: only the server and the names differ."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/channels.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if "integrations.matrix_nio " in block)
    changes = {"https://matrix.example.org": url, "@heron": f"@{name}", "@otter": f"@{peer}"}
    folder.mkdir()
    (folder / "bot.py").write_text(re.sub("|".join(changes), lambda m: changes[m[0]], code))
    # The streak is for loops too slow for the pair's budget. A short window makes this loop one
    # of those, without a wait of seconds in each round. The streak's own settings are untouched.
    (folder / "openclaw.json").write_text(json.dumps(settings(windowSeconds=1)))


def test_the_default_streak_stops_two_copies_of_the_example_until_a_person_speaks(tmp_path):
    with ExitStack() as stack:
        server = stack.enter_context(synapse(tmp_path))
        room = server.room_of("person", "heron", "otter")
        for name, peer in [("heron", "otter"), ("otter", "heron")]:
            write_example(tmp_path / name, server.url, name, peer)
            command = ["env", "--chdir", tmp_path / name, sys.executable, "bot.py"]
            stack.enter_context(child(command, {"MATRIX_PASSWORD": PASSWORD}))
        wait_until(lambda: all(map(server.is_listening, ["heron", "otter"])), "the bots to start")

        def say(text):
            content = {"msgtype": "m.text", "body": text}
            server.call("person", "PUT", f"rooms/{room}/send/m.room.message/{text}", content)

        def replies():
            events = server.call("person", "GET", f"rooms/{room}/messages?dir=f&limit=1000")
            notices = (e for e in events["chunk"] if e["content"].get("msgtype") == "m.notice")
            return Counter(event["sender"] for event in notices)

        def suppressions(name):
            database = tmp_path / name / "loopguard.db"
            with BlockingLoopGuard(database, timeout=60) as guard:
                return [suppression.reason for suppression in guard.status()]

        say("Hello")
        # Each answers the person, and then 100 of the other's messages.
        wait_until(lambda: replies().total() >= 202, "the loop to run")
        wait_until(lambda: suppressions("heron") and suppressions("otter"), "the loop to stop")
        assert suppressions("heron") == suppressions("otter") == ["streak"]
        assert replies() == {"@heron:example.org": 101, "@otter:example.org": 101}

        say("Again")
        wait_until(lambda: min(replies().values()) > 102, "the bots to answer each other again")
