"""A real Matrix server for example.org, on loopback, and its users."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import Request, urlopen

from tests.support.servers import free_port

from .programs import PATIENCE, PROGRAMS, wait_until

PASSWORD = "made-up"


class Synapse:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / "synapse.log"
        self._tokens = {}

    def call(self, user, method, path, body=None):
        headers = {"Authorization": f"Bearer {self._tokens[user]}"} if user else {}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.url}/_matrix/client/v3/{path}", data, headers, method=method)
        with urlopen(request, timeout=PATIENCE) as response:
            return json.load(response)

    def room_of(self, first, *others):
        """Register these users, and give a room that they have all joined."""
        for user in (first, *others):
            form = {"username": user, "password": PASSWORD, "auth": {"type": "m.login.dummy"}}
            self._tokens[user] = self.call(None, "POST", "register", form)["access_token"]
        room = self.call(first, "POST", "createRoom", {"preset": "public_chat"})["room_id"]
        for user in others:
            self.call(user, "POST", f"rooms/{room}/join", {})
        return room

    def is_listening(self, user):
        """Whether a user's client has read the history, and has asked for what follows it."""
        lines = self.log.read_text().splitlines()
        return any(f"{{@{user}:example.org}}" in line and "since=" in line for line in lines)


@contextmanager
def synapse(folder):
    server = Synapse(folder)
    unlimited = {"per_second": 1000, "burst_count": 1000}
    listener = {"type": "http", "bind_addresses": ["127.0.0.1"], "port": server.port}
    config = {
        "server_name": "example.org",
        "report_stats": False,
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 made_up " + "A" * 43,
        "macaroon_secret_key": "made-up",
        "federation_domain_whitelist": [],
        "trusted_key_servers": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "rc_registration": unlimited,
        # A bot can then never post 20 messages in a second, however fast the machine is.
        "rc_message": {"per_second": 10, "burst_count": 5},
    }
    (folder / "synapse.yaml").write_text(json.dumps(config))
    command = [PROGRAMS / "synapse/bin/synapse_homeserver", "--config-path", "synapse.yaml"]
    with server.log.open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: "now listening" in server.log.read_text() or process.poll(), "Synapse")
        assert process.poll() is None, server.log.read_text()
        yield server
    finally:
        process.kill()
        process.wait()
