import fcntl
import sqlite3

import pytest

from loopguard_db import LoopGuard, StoreUnavailable
from loopguard_db.store.sqlite import SQLiteFile
from tests.support.databases import SQLite
from tests.support.processes import race, run_script
from tests.support.servers import unprivileged_folder
from tests.support.traffic import bot, trip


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
