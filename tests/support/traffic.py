"""Events, settings and a clock to test with."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from loopguard_db import Event

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases"
START = datetime(2026, 1, 1, tzinfo=UTC)
FIELDS = {"channel": "discord", "conversation": "room", "sender": "otter", "receiver": "heron"}


def cases(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


def bot(message_id=None, **fields):
    return Event(**FIELDS | {"author": "bot", "message_id": message_id} | fields)


def person(**fields):
    return bot(**{"author": "human", "sender": "person"} | fields)


def settings(**block):
    return {"channels": {"defaults": {"botLoopProtection": block}}}


def unattended(events, seconds=3600, **block):
    return settings(unattended=[{"maxEventsPerWindow": events, "windowSeconds": seconds}], **block)


def at(seconds):
    return START + timedelta(seconds=seconds)


class Clock:
    def __init__(self, now=START):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


def admitted(verdicts):
    return sum(verdict.allowed for verdict in verdicts)


async def one_by_one(guard, events):
    return [await guard.check(event) for event in events]


async def together(guard, events):
    return await asyncio.gather(*map(guard.check, events))


async def paced(guard, clock, timeline):
    """Check (seconds, event) pairs, each at its time. They share commits, for speed."""

    async def check(seconds, event):
        clock.now = at(seconds)
        return await guard.check(event)

    verdicts, timeline = [], list(timeline)
    for start in range(0, len(timeline), 1000):
        verdicts += await asyncio.gather(*(check(*step) for step in timeline[start : start + 1000]))
    return verdicts


async def trip(guard, budget=20, **fields):
    """Spend a budget, and give the verdict that trips it."""
    *before, last = await together(guard, [bot(**fields)] * (budget + 1))
    assert all(before)
    assert last.tripped
    return last
