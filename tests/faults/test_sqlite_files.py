import fcntl
import os
import sqlite3
from uuid import uuid4

import pytest

from loopguard_db import LoopGuard, StoreUnavailable
from loopguard_db.store.sqlite_file import SQLiteFile
from tests.support.databases import SQLite
from tests.support.processes import race, run_script
from tests.support.servers import UNPRIVILEGED, unprivileged_folder
from tests.support.traffic import bot, one_by_one, together, trip


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: b"notes, not a database\n" * 500, "not a database"),
        (lambda good: b"x", "not a database"),
        (lambda good: good[:2048] + b"\xff" * (len(good) - 2048), "malformed"),
    ],
    ids=["text", "one byte", "corrupt"],
)
async def test_a_damaged_file_is_left_as_it_is_until_it_is_restored(sqlite, damage, cause):
    guard = LoopGuard(sqlite.url)
    tripped = await trip(guard)
    await guard.close()
    good = sqlite.path.read_bytes()
    sqlite.path.write_bytes(damage(good))
    with pytest.raises(StoreUnavailable, match=f"guard.db: .*{cause}"):
        await guard.check(bot())
    await guard.close()
    assert sqlite.path.read_bytes() == damage(good)
    sqlite.path.write_bytes(good)
    assert (await guard.check(bot())).until == tripped.until
    await guard.close()


async def test_a_missing_folder_and_a_folder_are_named(tmp_path):
    for path, cause in [
        (tmp_path / "gone/x.db", "folder does not exist"),
        (tmp_path, "unable to open"),
    ]:
        with pytest.raises(StoreUnavailable, match=cause):
            await LoopGuard(path).check(bot())


ATTEMPT = """
    guard = BlockingLoopGuard(URL)
    def attempt():
        try:
            say(guard.check(bot()).remaining)
        except StoreUnavailable as error:
            say(str(error).rpartition(": ")[2])
"""


def test_a_read_only_file():
    code = """
    with BlockingLoopGuard(":memory:") as rehearsal:  # Imports all, while that is still allowed.
        rehearsal.check(bot())
    del rehearsal
    if os.geteuid() == 0:  # Root may write to anything.
        os.seteuid(os.stat(os.path.dirname(URL)).st_uid)
    attempt()
    guard.close()
    os.chmod(URL, 0o444)
    attempt()
    for name in os.listdir(os.path.dirname(URL)):
        os.chmod(os.path.join(os.path.dirname(URL), name), 0o644)
    attempt()
    os.seteuid(os.getuid())
    """
    with unprivileged_folder() as folder:
        said = run_script(ATTEMPT + code, folder / "guard.db")
    assert said == [19, "attempt to write a readonly database", 18]


def test_a_disk_that_takes_no_more(sqlite):
    code = """
    import resource
    attempt()
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited))
    attempt()
    attempt()
    resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    attempt()
    """
    assert run_script(ATTEMPT + code, sqlite.url) == [19, "disk I/O error", "disk I/O error", 18]
    assert sqlite.value("PRAGMA integrity_check") == "ok"


async def test_every_commit_is_flushed_and_made_under_the_lock_that_closes_the_wal_race(
    tmp_path, monkeypatch
):
    database, real_open, writes = SQLite(tmp_path / "guard.db"), SQLiteFile.open, []

    def traced_open(*args):
        connection, written = real_open(*args), False

        def trace(statement):
            nonlocal written
            written = statement == "BEGIN IMMEDIATE" or (written and statement != "BEGIN")
            if statement == "COMMIT" and written:  # Checkpoints run within this statement.
                with (tmp_path / "guard.db-lock").open() as lock:
                    try:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        writes.append("unlocked")
                    except BlockingIOError:
                        writes.append("locked")

        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
        connection.set_trace_callback(trace)
        return connection

    monkeypatch.setattr(SQLiteFile, "open", traced_open)
    async with LoopGuard(database.url) as guard:
        await guard.check(bot())
        await guard.release((await guard.hold("discord", "room")).id)
        await guard.prune()
    assert len(writes) >= 5
    assert set(writes) == {"locked"}


def test_no_busy_process_starves(sqlite):
    code = """
        async def main():
            async with LoopGuard(URL) as guard:
                wait_for_start()
                done, end = 0, time.monotonic() + 3
                while time.monotonic() < end:
                    size = 1 if ARGS[-1] == "0" else 512
                    rooms = (f"{ARGS[-1]}-{done}-{n}" for n in range(size))
                    await together(guard, (bot(conversation=room) for room in rooms))
                    done += 1
                say(done)
        asyncio.run(main())
    """
    turns = race(4, code, sqlite.url)
    assert min(turns) >= max(turns[1:]) / 4
    assert sqlite.value("PRAGMA integrity_check") == "ok"


async def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreUnavailable, match=r"older than 3\.35"):
        await LoopGuard(tmp_path / "guard.db").check(bot())


@pytest.mark.parametrize("beside_it", ["", "*"], ids=["the file", "all its files"])
async def test_a_deleted_file_is_made_again(sqlite, beside_it):
    async with LoopGuard(sqlite.url) as first, LoopGuard(sqlite.url) as second:
        await trip(first)
        await second.check(bot())
        for path in sqlite.path.parent.glob(f"guard.db{beside_it}"):
            path.unlink()
        assert [(await guard.check(bot())).remaining for guard in (first, second)] == [19, 18]
    assert sqlite.count("loopguard_event_log") == 2


async def test_a_replaced_file_is_used_and_the_old_one_is_left_whole(sqlite, tmp_path):
    backup, old = SQLite(tmp_path / "backup.db"), SQLite(tmp_path / "old.db")
    async with LoopGuard(backup.url) as guard:
        await together(guard, [bot()] * 5)
    async with LoopGuard(sqlite.url) as first, LoopGuard(sqlite.url) as second:
        await together(first, [bot(conversation=n) for n in range(300)])
        await second.check(bot())
        sqlite.path.rename(old.path)
        backup.path.rename(sqlite.path)
        assert [(await guard.check(bot())).remaining for guard in (first, second)] == [14, 13]
    assert (sqlite.count("loopguard_event_log"), old.count("loopguard_event_log")) == (7, 301)
    assert sqlite.value("PRAGMA integrity_check") == "ok"


def test_the_lock_files_have_the_permissions_of_the_database(sqlite):
    def rights(path):
        return path.stat().st_mode, path.stat().st_gid

    sqlite.path.chmod(0o660)
    if os.geteuid() == 0:
        os.chown(sqlite.path, -1, UNPRIVILEGED["group"])
    sqlite.path.with_name("guard.db-lock").unlink()
    run_script("os.umask(0o077); BlockingLoopGuard(URL).check(bot())", sqlite.url)
    for suffix in ("lock", "next"):
        assert rights(sqlite.path.with_name(f"guard.db-{suffix}")) == rights(sqlite.path)


async def test_the_wal_shrinks_again_after_a_long_reader_held_it_up(sqlite):
    wal = sqlite.path.with_name("guard.db-wal")
    async with LoopGuard(sqlite.url, timeout=20) as guard:
        await guard.check(bot())
        async with sqlite.transaction("BEGIN", "SELECT * FROM loopguard_event_log"):
            while wal.stat().st_size < 24 * 2**20:
                await together(guard, [bot(conversation=uuid4().hex) for _ in range(256)])
        await one_by_one(guard, [bot()] * 3)
        assert wal.stat().st_size <= 10 * 2**20
