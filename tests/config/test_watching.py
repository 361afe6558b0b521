import json
import os
import subprocess
import sys
import threading

import pytest

from loopguard_db import Config, ConfigError
from loopguard_db.config import files, watching
from loopguard_db.config.watching import LiveConfig
from tests.support.traffic import settings


def budget(n):
    return settings(maxEventsPerWindow=n)


def polled(live):
    live.poll()
    return live.config.policy("slack").max_events_per_window


@pytest.fixture(params=["just read", "read long ago"])
def watch(request, monkeypatch):
    """Start watching a file. Long after it was read, only its size and times are compared."""

    def start(path):
        live = LiveConfig(path)
        if request.param == "read long ago":
            with monkeypatch.context() as patch:
                patch.setattr(watching, "_TICK_SECONDS", -1)
                live.poll()
        return live

    return start


def test_an_atomic_rename_is_picked_up(write_config, watch):
    live = watch(write_config(budget(1)))
    write_config(budget(2), "new.json").replace(live.path)
    assert polled(live) == 2


def test_an_edit_to_an_include_is_picked_up(write_config, watch):
    write_config(budget(1), "inner.json")
    live = watch(write_config({"$include": "inner.json"}))
    write_config(budget(22), "inner.json")
    assert polled(live) == 22


def test_a_swap_of_a_linked_folder_is_picked_up(write_config, tmp_path, watch):
    for n in (1, 2):
        write_config(budget(n), f"v{n}/c.json")
        (tmp_path / f"link{n}").symlink_to(f"v{n}")
    (tmp_path / "c.json").symlink_to("link1/c.json")
    live = watch(tmp_path / "c.json")
    (tmp_path / "link2").replace(tmp_path / "link1")
    assert polled(live) == 2


def test_an_edit_that_leaves_the_size_and_times_alone_is_picked_up(write_config, monkeypatch):
    monkeypatch.setattr(watching, "_stamp", lambda path: "a very coarse clock")
    monkeypatch.setattr(watching, "_TICK_SECONDS", 600)
    live = LiveConfig(write_config(budget(1)))
    assert polled(live) == 1
    write_config(budget(2))
    assert polled(live) == 2


def test_a_file_long_unchanged_is_not_opened(write_config, monkeypatch):
    monkeypatch.setattr(watching, "_TICK_SECONDS", -1)
    live = LiveConfig(write_config(budget(1)))
    live.poll()
    monkeypatch.setattr(files, "_contents", lambda path: pytest.fail("opened"))
    assert polled(live) == 1


@pytest.mark.parametrize("name", ["top.json", "inner.json"])
@pytest.mark.parametrize("broken", [None, "", "{a: 1 b: 2}", budget(0), {"$include": "gone.json"}])
def test_a_broken_file_is_logged_once_and_picked_up_when_mended(
    write_config, tmp_path, caplog, watch, name, broken
):
    write_config(budget(1), "inner.json")
    live = watch(write_config({"$include": "inner.json"}, "top.json"))
    for good in (1, 22):
        caplog.clear()
        if broken is None:
            (tmp_path / name).unlink()
        else:
            write_config(broken, name)
        assert [polled(live) for _ in range(3)] == [good] * 3
        assert [(r.name, r.levelname) for r in caplog.records] == [("loopguard_db", "WARNING")]
        assert name in caplog.text
        write_config(budget(22), name)
        assert polled(live) == 22


def test_a_new_include_is_picked_up_once_it_exists(write_config, watch):
    live = watch(write_config(budget(1)))
    write_config({"$include": "later.json"})
    assert polled(live) == 1
    write_config(budget(2), "later.json")
    assert polled(live) == 2


def test_a_relative_path_survives_a_change_of_folder(write_config, tmp_path, monkeypatch):
    path = write_config(budget(1))
    monkeypatch.chdir(tmp_path)
    live = LiveConfig(path.name)
    monkeypatch.chdir(tmp_path.parent)
    write_config(budget(2))
    assert (live.path, polled(live)) == (path, 2)


@pytest.mark.parametrize(("source", "n"), [(None, 20), (budget(3), 3), (Config.load(budget(3)), 3)])
def test_a_source_that_is_no_path_is_kept(source, n):
    live = LiveConfig(source)
    live.reload()
    assert (live.path, polled(live)) == (None, n)


def test_a_pipe_is_read_only_once(caplog):
    reader, writer = os.pipe()
    os.write(writer, json.dumps(budget(3)).encode())
    os.close(writer)
    assert polled(LiveConfig(f"/dev/fd/{reader}")) == 3
    os.close(reader)
    assert not caplog.records


def test_reload_watches_a_good_new_path_and_ignores_a_bad_one(write_config):
    live = LiveConfig(write_config(budget(1), "a.json"))
    live.reload(write_config(budget(2), "b.json"))
    with pytest.raises(ConfigError, match=r"c\.json"):
        live.reload(write_config(budget(0), "c.json"))
    write_config(budget(3), "a.json")
    assert polled(live) == 2
    write_config(budget(4), "b.json")
    live.reload()
    assert live.config.policy("slack").max_events_per_window == 4
    write_config(budget(5), "b.json")
    assert polled(live) == 5


def test_a_slow_poll_does_not_undo_a_reload(write_config, monkeypatch):
    live = LiveConfig(write_config(budget(1)))
    write_config(budget(2))
    reloading, read = threading.Thread(target=live.reload, args=[budget(3)]), files.read

    def read_slowly(*args):
        monkeypatch.setattr(files, "read", read)
        reloading.start()
        reloading.join(0.2)
        return read(*args)

    monkeypatch.setattr(files, "read", read_slowly)
    live.poll()
    reloading.join()
    assert polled(live) == 3


FORK_DURING_A_POLL = """
import logging, os, pathlib, signal, sys, threading
from loopguard_db.config.watching import LiveConfig

path, logging_now = pathlib.Path(sys.argv[1]), threading.Event()
live = LiveConfig(path)
path.write_text("broken")
logging.getLogger("loopguard_db").addFilter(lambda _: logging_now.set() or threading.Event().wait())
threading.Thread(target=live.poll, daemon=True).start()
logging_now.wait()
if os.fork() == 0:
    signal.alarm(60)
    path.write_text(sys.argv[2])
    live.poll()
    os._exit(live.config.policy("slack").max_events_per_window)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_child_forked_during_a_poll_can_poll(write_config):
    command = [sys.executable, "-c", FORK_DURING_A_POLL, write_config({}), json.dumps(budget(7))]
    assert subprocess.run(command).returncode == 7
