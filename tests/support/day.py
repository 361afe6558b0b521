"""A scripted day of traffic, on 2026-01-01, with all that an operator may have to explain."""

from datetime import timedelta

from .traffic import at, bot, paced, person

HOUR = 3600
CONFIG = {
    "channels": {
        "discord": {"botLoopProtection": {"maxStreak": False}},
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
    # Three hours at 15 messages a minute.
    slow = {"conversation": "1300", "sender": "mink"}
    timeline += [(5 * HOUR + n * 4, bot(f"slow{n}", **slow)) for n in range(2700)]
    # A storm that a person ends, beside an alert feed.
    ops = {"channel": "slack", "conversation": "C1"}
    timeline += [(9 * HOUR + n * 10, bot(f"s{n}", sender=f"peer{n % 3}", **ops)) for n in range(60)]
    timeline += [(9 * HOUR + 700, bot("alert", sender="alerts", **ops))]
    timeline += [(9 * HOUR + 800, person(**ops)), (9 * HOUR + 900, bot("thanks", **ops))]
    verdicts = await paced(guard, clock, timeline)

    clock.now = at(12 * HOUR)
    await guard.hold("discord", "1400", by="on-call", note="until the prompt is fixed")
    held = [(12 * HOUR + n, bot(1551597206241284097 + n, conversation="1400")) for n in range(4)]
    verdicts += await paced(guard, clock, held)
    clock.now += timedelta(hours=1)
    return list(zip((event for _, event in timeline + held), verdicts, strict=True))
