import os
import re
from collections import Counter

from tests.support.processes import run_script

KILLS = int(os.environ.get("LOOPGUARD_TEST_KILLS", "20"))

# Forked rather than spawned, so that the time goes to checking and not to importing.
SUPERVISOR = """
    import itertools, logging, random
    from loopguard_db.store import postgres_server, sqlite_file
    logging.disable()
    receipts = os.open(ARGS[0], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def gateway(life):
        guard = LoopGuard(URL, settings(windowSeconds=3600, cooldownSeconds=3600), timeout=30)
        numbers = itertools.count()
        async def caller():
            for n in numbers:
                v = await guard.check(bot(f"{life}-{n}", conversation=f"{life // 4}-{n % 40}"))
                os.write(receipts, f"{life}-{n} {v.allowed:d} {v.tripped:d}\\n".encode())
        await asyncio.gather(*(caller() for _ in range(16)))

    def start(life):
        if pid := os.fork():
            return pid
        try:
            asyncio.run(gateway(life))
        finally:
            os._exit(1)

    rng, kills = random.Random(0), int(ARGS[1])
    running = [start(life) for life in range(3)]
    for life in range(3, kills + 3):
        time.sleep(rng.uniform(0.02, 0.25))
        victim = running.pop(rng.randrange(len(running)))
        os.kill(victim, signal.SIGKILL)
        say(os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]))
        if life < kills:
            running.append(start(life))
"""


def test_gateways_killed_at_random_lose_no_verdict_and_exceed_no_budget(database, tmp_path):
    receipts = tmp_path / "receipts"
    assert run_script(SUPERVISOR, database.url, receipts, KILLS) == [-9] * KILLS

    rows = database.sql("SELECT message_id, conversation, outcome FROM loopguard_event_log")
    stored = {message: outcome == "admitted" for message, _, outcome in rows}
    lines = receipts.read_text().splitlines()
    # A kill can cut a receipt short, and the next one then shares its line.
    received = [line.split() for line in lines if re.fullmatch(r"\d+-\d+ [01] [01]", line)]
    assert len(received) > 10 * KILLS
    assert [stored.get(message) for message, _, _ in received] == [a == "1" for _, a, _ in received]

    assert max(Counter(room for _, room, outcome in rows if outcome == "admitted").values()) == 20
    dropped = Counter(room for _, room, outcome in rows if outcome == "dropped")
    history = database.sql("SELECT conversation, dropped FROM loopguard_cooldown_history")
    assert sorted(history) == sorted(dropped.items())
    if database.kind == "sqlite":
        assert database.value("PRAGMA integrity_check") == "ok"
