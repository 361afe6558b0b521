"""Times what each plugin adds to a message, on SQLite. After tests/gateways/install, run:

    .venv/gateways/hermes/bin/python -m tests.gateways.overhead

Hermes's own code calls its hook. OpenClaw's hook is called by the stand-in that the quick tests
use, with the real child. Messages come one at a time, with a pause, and every bot's is admitted.
"""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.openclaw import message, openclaw_host, unflagged, write_command
from tests.support.traffic import settings

MESSAGES = 1000
PAUSE_SECONDS = 0.01
CONFIG = settings(maxEventsPerWindow=10**6, botSenders=["@*-bot:example.org"])


def report(gateway, milliseconds):
    for kind in ("bot", "person"):
        times = []
        for number in range(MESSAGES + 10):
            times.append(milliseconds(kind, f"{kind}-{number}"))
            time.sleep(PAUSE_SECONDS)
        percentiles = statistics.quantiles(times[10:], n=100)
        print(f"{gateway}, {kind}: median {percentiles[49]:.3f} ms, p99 {percentiles[98]:.3f} ms")


def hermes(home):
    os.environ["HERMES_HOME"] = str(home)
    (home / "config.yaml").write_text("plugins: {enabled: [loopguard]}")
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, MessageEvent
    from gateway.session import SessionSource
    from hermes_cli.plugins import discover_plugins, invoke_hook

    discover_plugins()
    BasePlatformAdapter.set_busy_session_handler(MessageEvent(""), None)  # As at start-up.

    def milliseconds(kind, message_id):
        source = SessionSource(Platform.TELEGRAM, "room", user_id=kind, is_bot=kind == "bot")
        event = MessageEvent("", source=source, message_id=message_id)
        started = time.perf_counter()
        assert invoke_hook("pre_gateway_dispatch", event=event) == []
        return (time.perf_counter() - started) * 1000

    report("Hermes", milliseconds)


def openclaw(home):
    write_command(home)
    with openclaw_host(home) as host:

        def milliseconds(kind, message_id):
            ctx = (message if kind == "bot" else unflagged)(MessageSid=message_id)
            result = host.call("reply_dispatch", {"ctx": ctx, "sessionKey": "session"})
            assert not result["handled"]
            return result["ms"]

        report("OpenClaw", milliseconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for measure in (openclaw, hermes):
            (home := Path(folder, measure.__name__)).mkdir()
            (home / "loopguard.json5").write_text(json.dumps(CONFIG))
            measure(home)
    print("Load average:", *(f"{load:.1f}" for load in os.getloadavg()))
