"""Postgres across a network, shared by gateways that race and freeze."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from loopguard_db import LoopGuard, StoreUnavailable
from tests.support.databases import Postgres
from tests.support.processes import child, script
from tests.support.proxy import is_commit, relayed
from tests.support.servers import pgbouncer
from tests.support.traffic import admitted, bot, one_by_one, settings, together

CEILING = [{"maxEventsPerWindow": 30, "windowSeconds": 600}]


@asynccontextmanager
async def guards(count, url, config=None, **options):
    async with AsyncExitStack() as stack:
        made = [LoopGuard(url, config, **options) for _ in range(count)]
        yield await asyncio.gather(*map(stack.enter_async_context, made))


async def checks_lost(guard):
    for lost in range(5):
        with suppress(StoreUnavailable):
            assert await guard.check(bot())
            return lost
    raise AssertionError("no check ever succeeded")


@pytest.mark.parametrize(("round_trip", "most_lost"), [(0.1, 1), (0.3, 2)])
async def test_a_distant_server_is_reached_on_first_use_and_after_a_restart(
    postgres, round_trip, most_lost
):
    with relayed(postgres, round_trip) as relay:
        guard = LoopGuard(relay.url)
        assert await checks_lost(guard) <= most_lost
        assert postgres.hang_up_on_guards() == 1
        assert await checks_lost(guard) <= most_lost
        await guard.close()


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("config", [None, settings(unattended=True, ceiling=CEILING)])
async def test_a_warm_check_takes_two_round_trips(postgres, config, pooled):
    with pgbouncer(postgres.parts) as port:
        target = Postgres(postgres.at(host="127.0.0.1", port=port)) if pooled else postgres
        with relayed(target) as relay:
            async with LoopGuard(relay.url, config) as guard:
                await guard.check(bot("first"))
                before = relay.round_trips
                assert all(await one_by_one(guard, [bot(n, conversation=n % 3) for n in range(9)]))
                assert relay.round_trips - before == 18


async def test_twelve_distant_guards_in_one_conversation_admit_exactly_the_budget(postgres):
    with relayed(postgres, 0.035) as relay:
        async with guards(12, relay.url) as many:
            each = await asyncio.gather(*(one_by_one(guard, [bot()] * 10) for guard in many))
    verdicts = [verdict for some in each for verdict in some]
    assert sorted(v.remaining for v in verdicts if v) == list(range(20))
    assert sum(v.tripped for v in verdicts) == 1
    assert postgres.sql("SELECT dropped FROM loopguard_cooldown_history") == [(100,)]


async def test_distant_replicas_share_one_ceiling_exactly(postgres):
    with relayed(postgres, 0.02) as relay:
        async with guards(6, relay.url, settings(ceiling=CEILING), timeout=10) as many:
            each = await asyncio.gather(
                *(one_by_one(guard, [bot(conversation=n) for n in range(8)]) for guard in many)
            )
    verdicts = [verdict for some in each for verdict in some]
    assert (admitted(verdicts), sum(v.tripped for v in verdicts)) == (30, 1)


async def test_a_near_gateway_does_not_starve_a_distant_one(postgres):
    roomy = settings(maxEventsPerWindow=10**6, windowSeconds=1)

    async def hammer(guard):
        while True:
            await guard.check(bot())

    with relayed(postgres, 0.05) as relay:
        async with LoopGuard(postgres.url, roomy) as near, LoopGuard(relay.url, roomy) as far:
            busy = asyncio.create_task(hammer(near))
            assert all(await one_by_one(far, [bot()] * 8))
            assert not busy.done()
            busy.cancel()


async def test_sixty_busy_gateways_need_no_advisory_lock(postgres):
    async def work(number, guard):
        rooms = [*(f"{number}-{n}" for n in range(250)), "shared"]
        return admitted(await together(guard, (bot(conversation=room) for room in rooms)))

    async with guards(60, postgres.url, timeout=120) as many:
        assert sum(await asyncio.gather(*map(work, range(60), many))) == 60 * 250 + 20


async def test_a_gateway_frozen_between_load_and_commit_holds_nobody_up(postgres):
    code = """
        from loopguard_db.core import rules
        decide = rules.decide
        def freeze(*args):
            rules.decide = decide
            say("freezing")
            signal.raise_signal(signal.SIGSTOP)
            return decide(*args)
        rules.decide = freeze
        say(BlockingLoopGuard(URL).check(bot("frozen")).remaining)
    """
    async with LoopGuard(postgres.url) as guard:
        await guard.check(bot())
        with child(script(code, postgres.url)) as frozen:
            assert frozen.hear() == "freezing"
            verdicts = await together(guard, [bot(), bot(conversation="unrelated")])
            assert [verdict.remaining for verdict in verdicts] == [18, 19]
            await asyncio.sleep(2.5)  # Longer than its timeout, but not the database's fault.
            frozen.send_signal(signal.SIGCONT)
            assert frozen.hear() == 17


async def test_a_commit_that_arrives_after_its_timeout_counts_for_nothing(postgres):
    with relayed(postgres) as relay:
        async with LoopGuard(relay.url, timeout=0.5) as guard:
            await guard.check(bot())
            relay.on_request = lambda data: is_commit(data) and 1.5
            with pytest.raises(StoreUnavailable):
                await guard.check(bot())
            relay.on_request = None
            await asyncio.sleep(1.5)
            assert (await guard.check(bot())).remaining == 18


async def test_a_commit_of_unknown_outcome_is_not_retried(postgres):
    with relayed(postgres) as relay:
        async with LoopGuard(relay.url) as guard:
            for message_id in (None, "m"):
                relay.on_request = lambda data: setattr(relay, "lose_next_reply", is_commit(data))
                with pytest.raises(StoreUnavailable):
                    await guard.check(bot(message_id))
            relay.on_request = None
            retried, fresh = await one_by_one(guard, [bot("m"), bot()])
    assert (retried.allowed, retried.duplicate, fresh.remaining) == (True, True, 17)


async def test_a_server_that_goes_silent_fails_checks_in_time_and_is_then_used_again(postgres):
    with relayed(postgres) as relay:
        async with LoopGuard(relay.url, timeout=0.5) as guard:
            await guard.check(bot())
            relay.silent = True
            never_used = LoopGuard(relay.url, timeout=0.5)
            for failing in (guard, guard, never_used):  # In mid-session, and while connecting.
                started = time.monotonic()
                with pytest.raises(StoreUnavailable):
                    await failing.check(bot())
                assert time.monotonic() - started < 2
            relay.silent = False
            await checks_lost(guard)
            assert (await guard.check(bot())).remaining == 17
            await never_used.close()


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
async def test_a_stricter_default_isolation_fails_no_check(postgres, isolation):
    name = postgres.parts.database
    postgres.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")
    async with guards(4, postgres.url, timeout=20) as many:
        each = await asyncio.gather(*(one_by_one(guard, [bot()] * 10) for guard in many))
    assert sum(map(admitted, each)) == 20


@pytest.mark.parametrize(
    ("server_has", "commit_has"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
async def test_synchronous_commit_is_raised_to_on_and_never_lowered(
    postgres, server_has, commit_has
):
    postgres.sql(f"ALTER DATABASE {postgres.parts.database} SET synchronous_commit = {server_has}")
    postgres.sql("CREATE TABLE seen (setting text)")
    postgres.sql(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$"
    )
    for table in ("loopguard_events", "loopguard_cooldowns"):
        postgres.sql(
            f"CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON {table} INITIALLY DEFERRED "
            "FOR EACH ROW EXECUTE FUNCTION note()"
        )
    async with LoopGuard(postgres.url) as guard:
        await guard.check(bot())
        await guard.hold("discord", "room")
    assert postgres.sql("SELECT setting FROM seen") == [(commit_has,)] * 2
