"""A database that is locked, down, silent or behind a pooler."""

import asyncio
import gc
import sys
from datetime import timedelta

import pytest

from loopguard_db import LoopGuard, Reason, StoreUnavailable, Verdict
from tests.support.databases import Postgres
from tests.support.processes import race
from tests.support.servers import free_port, pgbouncer, postgres_cluster
from tests.support.traffic import (
    admitted,
    at,
    bot,
    one_by_one,
    person,
    settings,
    together,
    trip,
    unattended,
)

TIMEOUT = 0.5
# Far below any other wait in the library, but with room for a busy machine.
IN_TIME = TIMEOUT + 1.5


async def fail_in_time(guard, count=30):
    checks = (guard.check(bot(conversation="outage")) for _ in range(count))
    async with asyncio.timeout(IN_TIME):
        return await asyncio.gather(*checks, return_exceptions=True)


async def expect_outage(guard):
    assert {type(outcome) for outcome in await fail_in_time(guard)} == {StoreUnavailable}
    assert await guard.check(person())


async def expect_recovery(guard, until):
    assert (await guard.check(bot())).until == until
    assert (await guard.check(bot(conversation="outage"))).remaining == 19


@pytest.mark.parametrize("on_error", ["raise", "allow", "refuse"])
async def test_a_lock_held_by_someone_else_ends_as_on_error_says(open_guard, database, on_error):
    guard = await open_guard(timeout=TIMEOUT, on_error=on_error)
    tripped = await trip(guard)
    async with database.locked():
        outcomes = await fail_in_time(guard)
    if on_error == "raise":
        assert all(isinstance(e, StoreUnavailable) and "lock" in str(e) for e in outcomes)
    else:
        assert set(outcomes) == {
            Verdict(allowed=on_error == "allow", reason=Reason.STORE_UNAVAILABLE)
        }
    await expect_recovery(guard, tripped.until)


async def test_each_caller_has_a_timeout_of_its_own(open_guard, database):
    guard = await open_guard(timeout=2)
    async with database.locked():
        early = asyncio.create_task(guard.check(bot()))
        await asyncio.sleep(1.2)
        late = asyncio.create_task(guard.check(bot()))
        with pytest.raises(StoreUnavailable):
            await early
    assert (await late).remaining == 19


async def test_a_caller_who_gave_up_while_its_batch_waited_spends_nothing(guard, database):
    async with database.locked():
        gone, patient = (asyncio.create_task(guard.check(bot())) for _ in range(2))
        await asyncio.sleep(0.3)
        gone.cancel()
    assert (await patient).remaining == 19


async def test_an_outage_is_one_warning_not_one_for_each_event(open_guard, database, caplog):
    guard = await open_guard(timeout=TIMEOUT, on_error="refuse")
    async with database.locked():
        await fail_in_time(guard)
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_a_crash_of_postgres_loses_no_cooldown_even_with_synchronous_commit_off(clock):
    with postgres_cluster() as cluster:
        database = Postgres(cluster.url).migrate()
        database.sql("ALTER DATABASE postgres SET synchronous_commit = off")
        async with LoopGuard(database.url, timeout=TIMEOUT, clock=clock) as guard:
            await trip(guard)
            cluster.crash()
            await expect_outage(guard)
            async with LoopGuard(database.url, on_error="allow", clock=clock) as opened_meanwhile:
                assert (await opened_meanwhile.check(bot())).reason == "store_unavailable"
                cluster.start()
                assert (await opened_meanwhile.check(bot())).until == at(60)
            await expect_recovery(guard, at(60))


async def test_a_terminated_connection_is_replaced_unnoticed(postgres):
    async with LoopGuard(postgres.url) as guard:
        for remaining in (19, 18, 17):
            assert postgres.hang_up_on_guards() == 1
            assert (await guard.check(bot())).remaining == remaining


async def test_people_wait_out_an_outage_in_bounded_memory():
    guard = LoopGuard(f"postgresql://127.0.0.1:{free_port()}/down", unattended(3))
    gc.collect()
    before = sys.getallocatedblocks()
    for n in range(100_000):  # Half in conversations of their own, half in threads of one.
        assert await guard.check(person(conversation=n % 2 and n, thread=n))
    gc.collect()
    assert sys.getallocatedblocks() - before < 200_000  # Each that is kept takes about ten.
    await guard.close()


async def test_pruning_history_while_checks_race_gives_no_pair_more(open_guard, clock):
    guards = [await open_guard(settings(maxStreak=False, windowSeconds=3600)) for _ in range(3)]
    for _ in range(8):
        pruning = asyncio.create_task(guards[0].prune(timedelta(0)))
        each = await asyncio.gather(*(one_by_one(guard, [bot()] * 15) for guard in guards))
        await pruning
        assert sum(map(admitted, each)) == 20
        clock.advance(60)


async def test_pgbouncer_in_transaction_mode_needs_no_setting(server):
    code = """
        async def main():
            async with LoopGuard(URL, migrate=True, timeout=30) as guard:
                wait_for_start()
                say(admitted(await one_by_one(guard, [bot(conversation=n % 3) for n in range(60)])))
        asyncio.run(main())
    """
    with server.new_database() as database, pgbouncer(database.parts) as port:
        pooled = Postgres(database.at(host="127.0.0.1", port=port, query={}))
        assert sum(race(4, code, pooled.url)) == 60
        async with LoopGuard(pooled.url, unattended(3)) as guard:
            assert admitted(await together(guard, [person(), *[bot()] * 5])) == 4
            await guard.release((await guard.status(conversation="room"))[0].id)
            assert await guard.check(bot())
        assert {pooled.value("SHOW enable_seqscan") for _ in range(6)} == {"on"}


async def test_behind_a_pooler_each_server_connection_plans_a_statement_once(postgres):
    with pgbouncer(postgres.parts) as port:
        pooled = Postgres(postgres.at(host="127.0.0.1", port=port))
        async with LoopGuard(pooled.url) as guard:
            await one_by_one(guard, [bot(conversation=n) for n in range(30)])
        kept = "SELECT max(generic_plans), max(custom_plans) FROM pg_prepared_statements"
        ((reused, planned_anew),) = pooled.sql(f"{kept} WHERE name LIKE 'loopguard%'")
    assert (reused > 5, planned_anew) == (True, 0)


@pytest.mark.parametrize("standard_strings", ["on", "off"])
async def test_ids_stay_text_behind_a_pooler(postgres, standard_strings):
    name = postgres.parts.database
    postgres.sql(f"ALTER DATABASE {name} SET standard_conforming_strings = {standard_strings}")
    ids = ["'); DROP TABLE loopguard_events; --", "\\'", '"$$%s\n', "NULL", "日本語"]
    events = [bot(id_, conversation=id_, sender=id_) for id_ in ids]
    with pgbouncer(postgres.parts) as port:
        async with LoopGuard(postgres.at(host="127.0.0.1", port=port)) as guard:
            verdicts = await one_by_one(guard, events * 2)
    assert [verdict.duplicate for verdict in verdicts] == [False] * 5 + [True] * 5
    stored = postgres.sql("SELECT sender, message_id FROM loopguard_event_log ORDER BY id")
    assert stored == [(id_, id_) for id_ in ids]
