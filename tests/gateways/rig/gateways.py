"""The real gateways, each set up as its page in docs/ says, in a home folder of its own."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.support.programs import find

from .model import Model
from .programs import PATIENCE, PROGRAMS, wait_until
from .telegram import CHAT, TOKEN, Telegram
from .web import serving


class Gateway:
    """A gateway in one Telegram group. Subclasses give its `name`, `folders` and `set_up`."""

    def __init__(self, folder):
        self.telegram, self.model = Telegram(), Model()
        self.home = folder / f".{self.name}"
        self.home.mkdir()
        self.output = folder / "output.log"
        self.output.touch()
        path = os.pathsep.join(map(str, [*self.folders, os.defpath]))
        self.env = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": path, "LANG": "C.UTF-8"}
        self.process = None
        self._started = []

    @classmethod
    @contextmanager
    def installed(cls, folder):
        self = cls(folder)
        with serving(self.telegram.answer) as telegram, serving(self.model.answer) as model:
            try:
                self.set_up(telegram, model)
                yield self
            finally:
                self.model.awake.set()
                for process in self._started:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                print(self.log(), "Posted:", self.telegram.sent, "Asked:", self.model.asked)

    def shell(self, command):
        """Run a command as the operator would, and give what it prints."""
        done = subprocess.run(
            ["sh", "-c", command],
            env=self.env,
            cwd=self.home.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def configure(self, **settings):
        draft = self.home / "draft"
        draft.write_text(json.dumps({"channels": {"defaults": {"botLoopProtection": settings}}}))
        draft.replace(self.home / "loopguard.json5")

    def start(self):
        polls = self.telegram.polls
        with self.output.open("a") as output:
            self.process = subprocess.Popen(
                [self.name, "gateway", "run"],
                env=self.env,
                cwd=self.home.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._started.append(self.process)
        self.wait_until(lambda: self.telegram.polls > polls, "the gateway to start")

    def kill(self):
        """SIGKILL for the gateway alone, so that its children must end by themselves."""
        self.process.kill()
        self.process.wait()

    def wait_until(self, condition, what):
        def met():
            assert self.process.poll() is None, "The gateway exited"
            return condition()

        return wait_until(met, what)

    def log(self):
        return self.output.read_text()

    def release_commands(self):
        """The command in each warning of an incident."""
        return re.findall(r"loopguard-db release .*", self.log())

    def status(self):
        report = self.shell(f"loopguard-db status --json --database ~/.{self.name}/loopguard.db")
        return json.loads(report)

    def event(self, number):
        """What the guard has stored about a message, if anything."""
        uri = f"file:{self.home / 'loopguard.db'}?mode=ro"
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(uri, uri=True)) as database,
        ):
            database.row_factory = sqlite3.Row
            query = "SELECT * FROM loopguard_event_log WHERE message_id = ?"
            return next(map(dict, database.execute(query, [str(number)]).fetchall()), None)
        return None  # The guard has yet to make the database.

    def judged(self, number):
        return self.wait_until(lambda: self.event(number), f"a verdict on message {number}")

    def answered(self, number):
        def posted():
            return any(f"seen-{number}" in text.split() for text in self.telegram.sent)

        self.wait_until(posted, f"the answer to message {number}")

    def answers(self, sender, topic=None):
        """Post a message, wait for its answer, and give its id."""
        self.answered(number := self.telegram.post(sender, topic))
        return number

    def refuses(self, sender, topic=None):
        """Post a message, see the guard drop it, and give its id."""
        number = self.telegram.post(sender, topic)
        assert self.judged(number)["outcome"] == "dropped"
        return number


class Hermes(Gateway):
    name = "hermes"
    folders = (PROGRAMS / "hermes/bin",)

    def set_up(self, telegram, model):
        self.env |= {
            "TELEGRAM_BOT_TOKEN": TOKEN,
            "TELEGRAM_GROUP_ALLOWED_CHATS": str(CHAT),
            "TELEGRAM_HOME_CHANNEL": str(CHAT),
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
        }
        config = {
            "model": {
                "provider": "custom",
                "default": "fake",
                "base_url": f"{model}/v1",
                "api_key": "made-up",
                "context_length": 200_000,
            },
            "platforms": {"telegram": {"extra": {"base_url": f"{telegram}/bot"}}},
        }
        (self.home / "config.yaml").write_text(json.dumps(config))
        self.shell("hermes plugins enable loopguard --no-allow-tool-override")

    def log(self):
        path = self.home / "logs/gateway.log"
        return path.read_text() if path.exists() else super().log()


class OpenClaw(Gateway):
    name = "openclaw"
    folders = (Path(sys.executable).parent, PROGRAMS / "node_modules/.bin", find("node").parent)

    def set_up(self, telegram, model):
        config = {
            "gateway": {"mode": "local", "bind": "loopback"},
            "channels": {
                "telegram": {
                    "botToken": TOKEN,
                    "apiRoot": telegram,
                    "groupPolicy": "open",
                    "groups": {"*": {"requireMention": False}},
                    "streaming": {"mode": "off"},
                }
            },
            "messages": {"inbound": {"debounceMs": 0}},  # Else a burst is joined into one message.
            "models": {
                "providers": {
                    "fake": {
                        "api": "openai-completions",
                        "baseUrl": f"{model}/v1",
                        "apiKey": "made-up",
                        "models": [{"id": "fake", "name": "fake", "contextWindow": 200_000}],
                    }
                }
            },
            "agents": {"defaults": {"model": {"primary": "fake/fake"}}},
            "plugins": {"entries": {"loopguard": {"hooks": {"allowConversationAccess": True}}}},
        }
        (self.home / "openclaw.json").write_text(json.dumps(config))
        self.shell(
            'openclaw plugins install "$(loopguard-db plugin openclaw)" '
            "--force --accept-capabilities"
        )
