"""The Hermes plugin's own logic, under a stand-in. tests/gateways runs it in Hermes."""

import asyncio
import logging
import sys
from datetime import UTC, datetime
from importlib.metadata import entry_points
from itertools import count
from types import SimpleNamespace

import pytest

from loopguard_db.integrations import hermes
from loopguard_db.integrations.hermes.events import to_event
from tests.support.databases import SQLite
from tests.support.processes import run
from tests.support.traffic import settings

ids = count(1)


def message(platform="discord", *, message_id=None, raw=None, internal=False, **source):
    unset = dict.fromkeys(["thread_id", "parent_chat_id", "profile", "auto_thread_created"])
    usual = {"chat_id": "room", "chat_type": "group", "user_id": "otter", "is_bot": True}
    return SimpleNamespace(
        source=SimpleNamespace(platform=SimpleNamespace(value=platform), **unset | usual | source),
        message_id=message_id or str(next(ids)),
        raw_message=raw,
        internal=internal,
        timestamp=datetime.now(UTC),
    )


def from_person(**fields):
    return message(**{"user_id": "person", "is_bot": False} | fields)


class StandIn:
    """The parts of Hermes that the plugin touches."""

    profile_name = "default"

    def __init__(self, home):
        self.database = SQLite(home / "loopguard.db")
        self.hooks = {}
        self.known_hooks = {"pre_gateway_dispatch", "post_api_request"}
        self.register_hook = self.hooks.__setitem__
        self._profile_adapters = {}

        class Adapter:
            gateway_runner = self

            def set_busy_session_handler(self, handler):
                self.busy = handler

            def get_pending_message(self, session_key):
                return self.pending

        self.Adapter = Adapter

    def _is_user_authorized(self, source):
        return source.user_id != "stranger"

    def start(self):
        hermes.register(self)
        self.adapter = self.connect()
        return self

    def connect(self):
        async def queue(message, session_key):
            return False

        adapter = self.Adapter()
        adapter.set_busy_session_handler(queue)
        return adapter

    def passes(self, message):
        return self.hooks["pre_gateway_dispatch"](event=message, gateway=self) is None

    async def passes_during_a_turn(self, message, adapter=None):
        return not await (adapter or self.adapter).busy(message, "session")

    async def spend(self, tokens):
        await asyncio.to_thread(self.hooks["post_api_request"], usage={"total_tokens": tokens})


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = StandIn(tmp_path)
    modules = {
        "hermes_constants": {"get_hermes_home": lambda: tmp_path},
        "hermes_cli.plugins": {"VALID_HOOKS": host.known_hooks},
        "gateway.platforms.base": {"BasePlatformAdapter": host.Adapter},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    monkeypatch.setattr(hermes, "_wiring", None)
    # The plugin takes over the library's logger, which other tests listen to.
    library = logging.getLogger("loopguard_db")
    level = library.level
    monkeypatch.setattr(library, "handlers", library.handlers)
    monkeypatch.setattr(library, "propagate", library.propagate)
    yield host
    if plugin := hermes._wiring and vars(hermes._wiring).get("_plugin"):
        plugin._guard.close()
    library.setLevel(level)


@pytest.fixture
def configure(write_config):
    return lambda **block: write_config(settings(**block), "loopguard.json5")


def logged(caplog, level):
    return [record.getMessage() for record in caplog.records if record.levelname == level]


def test_the_entry_point_names_a_module_since_hermes_loads_nothing_else():
    (entry,) = entry_points(group="hermes_agent.plugins", name="loopguard")
    assert entry.load() is hermes


@pytest.mark.parametrize(
    ("received", "expected"),
    [
        (message("slack", message_id="2", thread_id="1"), {"thread": "1", "message_id": "2"}),
        (message("slack", message_id="1", thread_id="1"), {"thread": None}),
        (message("slack", user_id=None, raw={"bot_id": "B1"}), {"sender": "B1"}),
        (
            message(chat_id="7", thread_id="7", parent_chat_id="room"),
            {"conversation": "7", "thread": None, "aliases": ("room",)},
        ),
        (
            message(chat_id="7", thread_id="7", parent_chat_id="room", auto_thread_created=True),
            {"conversation": "room", "thread": None, "aliases": ()},
        ),
        (
            message("telegram", user_id=None, raw=SimpleNamespace(from_user=SimpleNamespace(id=5))),
            {"sender": "5"},
        ),
        (message("google_chat", chat_type="dm"), {"channel": "googlechat", "direct": True}),
        (from_person(user_id=None), {"author": "human", "sender": "unknown"}),
    ],
)
def test_messages_become_events(received, expected):
    event = to_event(received, "default")
    assert {name: getattr(event, name) for name in expected} == expected


def test_a_time_without_a_zone_is_local_time():
    received, now = message("matrix"), datetime.now(UTC)
    received.timestamp = now.astimezone().replace(tzinfo=None)
    assert to_event(received, "default").sent_at == now


async def test_the_hook_and_a_busy_session_share_a_budget_and_count_a_message_once(host, configure):
    configure(maxEventsPerWindow=2, windowSeconds=3600)
    host.start()
    queued = message()
    assert await host.passes_during_a_turn(queued)
    assert host.passes(queued)
    assert host.passes(message())
    assert not await host.passes_during_a_turn(message())
    assert not host.passes(message())
    assert await host.passes_during_a_turn(from_person())
    assert await host.passes_during_a_turn(message(internal=True))


async def test_each_profile_of_one_gateway_is_its_own_bot_during_a_turn_too(host, configure):
    configure(maxEventsPerWindow=1, windowSeconds=3600)
    host.start()
    host._profile_adapters["night"] = {"discord": (second := host.connect())}
    assert host.passes(message(profile="night"))
    assert not await host.passes_during_a_turn(message(), second)
    assert await host.passes_during_a_turn(message())


def test_a_bot_that_hermes_turns_away_uses_up_no_ceiling(host, configure):
    configure(ceiling=[{"maxEventsPerWindow": 1, "windowSeconds": 3600}])
    host.start()
    host.passes(message(user_id="stranger"))
    assert [host.passes(message()) for _ in range(2)] == [True, False]


async def test_tokens_go_to_the_message_that_each_turn_answers(host):
    async def turns(first, *queued):
        assert host.passes(first)
        for waiting in queued:
            assert await host.passes_during_a_turn(waiting)
        await host.spend(100)
        await host.spend(20)
        for host.adapter.pending in queued:
            host.adapter.get_pending_message("session")
            await host.spend(7)

    host.start()
    await asyncio.gather(
        turns(message(message_id="a"), from_person(), message(message_id="b")),
        turns(message(message_id="c", chat_id="elsewhere")),
    )
    costs = host.database.sql("SELECT message_id, cost FROM loopguard_event_log")
    assert dict(costs) == {"a": 120, "b": 7, "c": 120}


def test_an_incident_gets_one_warning_whose_command_releases_it(host, configure, caplog):
    configure(maxEventsPerWindow=1, windowSeconds=3600, cooldownSeconds=3600)
    host.start()
    chat = "-it's $(a) room"
    for sender in ["otter", "otter", "otter", "mink", "mink"]:
        host.passes(message(chat_id=chat, user_id=sender))
    (warning,) = logged(caplog, "WARNING")
    arguments = warning.partition("loopguard-db ")[2]
    done = run(["sh", "-c", f'"$0" -m loopguard_db {arguments}', sys.executable])
    assert done.returncode == 0, done.stderr
    assert host.passes(message(chat_id=chat))


def test_the_warning_leaves_out_a_url_which_could_hold_a_password(
    postgres, host, configure, caplog, monkeypatch
):
    monkeypatch.setenv("LOOPGUARD_DATABASE_URL", postgres.url)
    configure(maxEventsPerWindow=1, windowSeconds=3600)
    host.start()
    assert [host.passes(message()) for _ in range(2)] == [True, False]
    (warning,) = logged(caplog, "WARNING")
    assert warning.endswith('--database="$LOOPGUARD_DATABASE_URL"')


def test_a_broken_config_and_url_are_reported_and_loops_still_stop(
    host, configure, caplog, monkeypatch
):
    monkeypatch.setenv("LOOPGUARD_DATABASE_URL", "mysql://127.0.0.1/none")
    configure(maxEvents=1)
    host.start()
    database, config = logged(caplog, "ERROR")
    assert "counts stay in memory" in database
    assert "Did you mean maxEventsPerWindow?" in config
    assert [host.passes(message()) for _ in range(21)] == [True] * 20 + [False]


def test_a_message_that_cannot_be_judged_passes_only_if_it_is_a_persons(host, caplog):
    host.start()
    assert not host.passes(message(chat_id="x" * 1000))
    assert host.passes(from_person(chat_id="x" * 1000))
    assert len(logged(caplog, "ERROR")) == 2


def test_loading_the_plugin_outside_the_gateway_opens_no_database(host, tmp_path):
    hermes.register(host)
    host.hooks["post_api_request"](usage={"total_tokens": 5})
    assert list(tmp_path.iterdir()) == []


def test_loading_the_plugin_again_in_a_running_gateway_is_harmless(host, caplog):
    wrapped = host.start().Adapter.set_busy_session_handler
    host.hooks.clear()
    hermes.register(host)
    assert host.passes(message())
    assert host.Adapter.set_busy_session_handler is wrapped
    assert logged(caplog, "ERROR") == []


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("pre_gateway_dispatch", "NOT GUARDED"),
        ("set_busy_session_handler", "NOT GUARDED"),
        ("post_api_request", "not charged"),
        ("get_pending_message", "not charged"),
    ],
)
def test_what_a_later_hermes_lacks_is_an_error_at_start_up(host, caplog, name, loss):
    if name in host.known_hooks:
        host.known_hooks.remove(name)
    else:
        delattr(host.Adapter, name)
    hermes.register(host)
    (error,) = logged(caplog, "ERROR")
    assert name in error
    assert loss in error


def test_a_hermes_that_never_sets_a_busy_handler_is_reported_at_the_first_message(host, caplog):
    hermes.register(host)
    assert all(host.passes(message()) for _ in range(2))
    (error,) = logged(caplog, "ERROR")
    assert "NOT GUARDED" in error
