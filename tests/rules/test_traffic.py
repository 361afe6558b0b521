"""How many messages each kind of loop, and each kind of wanted traffic, gets past the guard."""

import re
from itertools import takewhile

import pytest

from tests.support.traffic import ROOT, admitted, bot, paced, person, settings

HOUR, DAY = 3600, 86400
CONFIGS = {
    "pair budget alone": settings(maxStreak=False),
    "default": None,
    "unattended": settings(unattended=True),
}


def steady(pace, length, start=0, **fields):
    return [(t, bot(t, **fields)) for t in range(start, start + length, pace)]


def loop(timeline):
    """Two bots. They stop at the first refusal, so what follows that does not count."""

    async def play(guard, clock):
        total = 0
        for start in range(0, len(timeline), 1000):
            steps = timeline[start : start + 1000]
            verdicts = list(takewhile(bool, await paced(guard, clock, steps)))
            total += sum(verdict.reason == "within_budget" for verdict in verdicts)
            if len(verdicts) < len(steps):
                break
        return total

    return play


def restarted(pace, every, length):
    """A loop that is started again and again. Nothing at all may be sent after a refusal."""

    async def play(guard, clock):
        total = 0
        for start in range(0, length, every):
            timeline, sure = steady(pace, every, start), 0
            while timeline:
                *before, last = await paced(guard, clock, timeline[: sure + 1])
                assert all(before)
                total += len(before) + last.allowed
                timeline, sure = (timeline[sure + 1 :], last.remaining) if last else ([], 0)
        return total

    return play


def regardless(timeline):
    """Senders that go on whether or not they are answered."""

    async def play(guard, clock):
        verdicts = await paced(guard, clock, timeline)
        return admitted(verdict for verdict in verdicts if verdict.reason != "human")

    return play


def with_a_person(timeline, every):
    """A person speaks at the top level of the conversation before every so many messages."""
    steps = []
    for n, (seconds, event) in enumerate(timeline):
        steps += [(seconds, person())] * (n % every == 0) + [(seconds, event)]
    return steps


# Each row: the traffic, and the messages admitted under each of CONFIGS.
TABLE = {
    "two bots, 2 s": (lambda: loop(steady(2, HOUR)), 20, 20, 20),
    "two bots, 3 s": (lambda: loop(steady(3, DAY)), 28_800, 100, 50),
    "two bots, 8 s": (lambda: loop(steady(8, 3 * HOUR)), 1350, 100, 50),
    "two bots, 90 s": (lambda: loop(steady(90, 10 * HOUR)), 400, 100, 120),
    "two bots, restarted each half hour": (lambda: restarted(8, 1800, 12 * HOUR), 5400, 400, 120),
    "three peers that never stop": (
        lambda: regardless([(t, bot(t, sender=f"peer{t % 3}")) for t in range(0, DAY, 5)]),
        *(17_280, 500, 120),
    ),
    "one sender that never stops": (lambda: regardless(steady(5, DAY)), 17_280, 500, 120),
    "a loop in a thread, a person elsewhere": (
        lambda: loop(with_a_person(steady(10, 3 * HOUR, thread="1"), 12)),
        *(1080, 100, 1080),
    ),
    "an alert each 5 minutes": (lambda: regardless(steady(300, DAY)), 288, 288, 120),
    "an alert each minute": (lambda: regardless(steady(60, DAY)), 1440, 1420, 120),
    "a job of 10 rounds each half hour": (
        lambda: regardless([step for t in range(0, DAY, 1800) for step in steady(20, 200, t)]),
        *(480, 480, 120),
    ),
    "work that a person attends": (
        lambda: regardless(with_a_person(steady(10, 4000), 40)),
        *(400, 400, 400),
    ),
}


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("traffic", TABLE)
async def test_so_many_messages_are_admitted(open_guard, clock, traffic, config):
    make, *expected = TABLE[traffic]
    guard = await open_guard(CONFIGS[config])
    assert await make()(guard, clock) == dict(zip(CONFIGS, expected, strict=True))[config]


def test_the_manual_shows_these_numbers():
    page = (ROOT / "docs/budgets.md").read_text().replace(",", "")
    rows = re.findall(r"\| (\d+) \| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    assert [[*map(int, row)] for row in rows] == [expected for _, *expected in TABLE.values()]
