"""Settings that change under a running guard."""

import asyncio
import inspect
import itertools
import json

import pytest

from loopguard_db import BlockingLoopGuard, ConfigError, LoopGuard, runtime
from tests.support.processes import run_script
from tests.support.traffic import bot, settings

_rooms = itertools.count()


async def result(call):
    """What a method of either guard gives."""
    return await call if inspect.isawaitable(call) else call


async def budget(guard):
    return (await result(guard.check(bot(conversation=next(_rooms))))).remaining + 1


def save(path, text):
    """Replace a file in one step, so that no poll finds half of it."""
    path.with_suffix(".new").write_text(text if isinstance(text, str) else json.dumps(text))
    path.with_suffix(".new").replace(path)


@pytest.fixture
def path(write_config):
    return write_config(settings(maxEventsPerWindow=5))


@pytest.fixture(params=[LoopGuard, BlockingLoopGuard])
async def guard(request, sqlite, path):
    guard = request.param(sqlite.url, path, timeout=20)
    assert await budget(guard) == 5
    yield guard
    await result(guard.close())


@pytest.fixture
def two_seconds(guard, monkeypatch):
    """Waits for as many polls as fit in 2 s, however long a busy machine takes over them."""
    polls, poll = [], guard.engine.poll
    monkeypatch.setattr(guard.engine, "poll", lambda: polls.append(poll()))

    async def wait():
        polls.clear()
        while len(polls) < 2 // runtime.POLL_SECONDS or not polls:
            await asyncio.sleep(0.05)

    assert runtime.POLL_SECONDS <= 1
    return wait


async def test_a_change_to_the_file_or_an_include_is_taken_up(guard, path, two_seconds):
    included = path.with_name("included.json5")
    save(included, settings(maxEventsPerWindow=7)["channels"])
    save(path, {"channels": {"$include": included.name}})
    await two_seconds()
    assert await budget(guard) == 7
    save(included, settings(maxEventsPerWindow=9)["channels"])
    await two_seconds()
    assert await budget(guard) == guard.config.policy("discord").max_events_per_window == 9


async def test_a_broken_file_is_logged_once_and_changes_nothing(guard, path, two_seconds, caplog):
    save(path, "{channels: ")
    await two_seconds()
    assert await budget(guard) == 5
    (logged,) = caplog.messages
    assert path.name in logged
    assert "The last good settings stay in force." in logged
    save(path, settings(maxEventsPerWindow=7))
    await two_seconds()
    assert await budget(guard) == 7


async def test_reload_reads_at_once_and_raises_if_the_config_is_bad(guard, path):
    save(path, settings(maxEventsPerWindow=7))
    await result(guard.reload())
    assert await budget(guard) == 7
    save(path, settings(maxEventsPerWindow=0))
    for source in (None, settings(maxEventsPerWindow="many")):
        with pytest.raises(ConfigError, match="maxEventsPerWindow"):
            await result(guard.reload(source))
    assert await budget(guard) == 7
    await result(guard.reload(settings(maxEventsPerWindow=9)))
    assert await budget(guard) == 9


async def test_a_path_given_to_reload_is_the_one_watched(guard, path, write_config, two_seconds):
    other = write_config({}, "other.json5")
    await result(guard.reload(other))
    save(other, settings(maxEventsPerWindow=7))
    save(path, settings(maxEventsPerWindow=9))
    await two_seconds()
    assert await budget(guard) == 7


@pytest.mark.parametrize("kind", ["LoopGuard", "BlockingLoopGuard"])
def test_parent_and_child_both_follow_the_file_after_a_fork(database, path, kind):
    code = """
        from pathlib import Path

        path, guard = Path(ARGS[0]), globals()[ARGS[1]](URL, ARGS[0], timeout=20)

        def budget():
            verdict = guard.check(bot(conversation=time.monotonic_ns()))
            return (verdict if isinstance(verdict, Verdict) else asyncio.run(verdict)).remaining + 1

        say(budget())
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            path.with_suffix(".new").write_text(json.dumps(settings(maxEventsPerWindow=7)))
            path.with_suffix(".new").replace(path)
        deadline = time.monotonic() + 20
        while budget() == 5 and time.monotonic() < deadline:
            time.sleep(0.05)
        say(budget())
    """
    assert run_script(code, database.url, path, kind) == [5, 7, 7]
