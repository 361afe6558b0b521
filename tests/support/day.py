"""A scripted day of traffic, on 2026-01-01, with all that an operator may have to explain."""

import asyncio
from datetime import timedelta

from .traffic import at, bot, paced, person

HOUR = 3600
CONFIG = {
    "channels": {
        "discord": {"allowBots": True},
        "slack": {"botLoopProtection": {"unattended": True, "exemptSenders": ["alerts"]}},
        "matrix": {"allowBots": True},
    }
}


async def play(guard, clock):
    """Gives each event with its verdict."""
    timeline = []
    # A loop at 03:00 that comes back twice. Every fifth message is delivered again.
    for loop in range(3):
        for n in range(25):
            event = bot(f"loop{loop}-{n}", conversation="1200")
            timeline += [(3 * HOUR + loop * 600 + n, event)] * (2 if n % 5 == 0 else 1)
    # A slower loop, which a streak stops. Something starts it again an hour later.
    slow = {"conversation": "1300", "thread": "7", "sender": "mink"}
    for hour in (5, 6):
        timeline += [(hour * HOUR + n * 8, bot(f"slow{hour}-{n}", **slow)) for n in range(101)]
    # A loop of five minutes a turn, which nothing stops, and a short exchange that is no loop.
    timeline += [(n * 300, bot(f"slowest{n}", conversation="1500")) for n in range(96)]
    timeline += [(8 * HOUR + n * 30, bot(f"review{n}", conversation="1600")) for n in range(12)]
    # A storm that a person ends, beside an alert feed.
    ops = {"channel": "slack", "conversation": "C1"}
    timeline += [(9 * HOUR + n * 10, bot(f"s{n}", sender=f"peer{n % 3}", **ops)) for n in range(60)]
    timeline += [(9 * HOUR + 700, bot("alert", sender="alerts", **ops))]
    timeline += [(9 * HOUR + 800, person(**ops)), (9 * HOUR + 900, bot("thanks", **ops))]
    timeline.sort(key=lambda step: step[0])
    verdicts = await paced(guard, clock, timeline)
    costly = [event for _, event in timeline if event.conversation in ("1300", "1500")]
    await asyncio.gather(*(guard.charge(event, 0.25) for event in costly))

    clock.now = at(12 * HOUR)
    await guard.hold("discord", "1400", by="on-call", note="until the prompt is fixed")
    held = [(12 * HOUR + n, bot(1551597206241284097 + n, conversation="1400")) for n in range(4)]
    verdicts += await paced(guard, clock, held)
    clock.now += timedelta(hours=1)
    return list(zip((event for _, event in timeline + held), verdicts, strict=True))
