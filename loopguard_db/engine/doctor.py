"""What `doctor` makes of a config and of what is stored."""

from ..config import Config
from ..core import forecast
from ..core.budgets import Streak
from ..core.holds import ALL
from ..core.keys import Ids, keys_of
from ..core.people import IN_CONVERSATION
from ..core.state import NOTHING
from ..core.text import printable
from ..core.times import from_ms
from ..records import RunningStreak
from ..store import recent
from ..store.connection import Connection
from .places import Place, places

STREAKS_SHOWN = 5

_MARK_BOTS = "If some are bots, list them in botSenders."


def refill_warnings(config: Config) -> list[str]:
    """One for each budget that is less of a cap than it looks, at the widest place that has it."""
    found: dict[str, Place] = {}
    for place in places(config):
        if warning := forecast.refill_warning(place.policy):
            found.setdefault(warning, place)
    return [f"{_name(place)}: {warning}" for warning, place in found.items()]


def longest_streaks(connection: Connection, config: Config, now: int) -> list[RunningStreak]:
    """State rows do not say whose they are, so the recent events are used to find them."""
    longest_gap = max(place.policy.streak_gap_seconds for place in places(config))
    lately = {
        t.ids._replace(sender=""): t for t in recent.traffic(connection, now - longest_gap * 1000)
    }
    values = recent.state_values(connection, {keys_of(ids).thread for ids in lately})
    found = []
    for ids, traffic in lately.items():
        streak = Streak(ids, keys_of(ids))
        entry = values.get(streak.row, {}).get(streak.name, NOTHING)
        policy = config.policy(ids.channel, traffic.account, ids.conversation, traffic.aliases)
        gap_ms = policy.streak_gap_seconds * 1000
        if entry.count and entry.newest is not None and now - entry.newest < gap_ms:
            found.append(
                RunningStreak(
                    channel=ids.channel,
                    scope=ids.scope,
                    conversation=ids.conversation,
                    thread=ids.thread or None,
                    receiver=ids.receiver,
                    length=entry.count,
                    limit=streak.limit(policy, entry) or None,
                    last_event=from_ms(entry.newest),
                )
            )
    return sorted(found, key=lambda streak: -streak.length)[:STREAKS_SHOWN]


def people_heard(
    connection: Connection, config: Config, channel: str, *, any_events: bool
) -> bool | None:
    """Whether a person has been heard on a channel with no events. None if there is no telling.

    People are stored there only under `unattended`, and by a key that does not give their channel.
    """
    within = list(places(config, channel))
    rooms = {keys_of(Ids(p.channel, p.account, p.room)).conversation for p in within if p.room}
    if any(IN_CONVERSATION in value for value in recent.state_values(connection, rooms).values()):
        return True
    if not recent.anyone_spoke(connection):
        return False if all(p.policy.unattended and p.policy.enabled for p in within) else None
    storing = {p.channel for p in places(config) if p.policy.unattended}
    return True if channel == ALL or (storing == {channel} and not any_events) else None


def why_silent(config: Config, channel: str, heard: bool | None) -> str:
    """Only bots' messages are stored, so a channel can have none for several reasons."""
    start = "No events are stored" + ("" if channel == ALL else f" for {printable(channel)}")
    policies = [place.policy for place in places(config, channel)]
    if not any(policy.enabled and policy.allow_bots for policy in policies):
        return f"{start}, since the config has enabled: false or allowBots: false there."
    if heard:
        return (
            f"{start}, though the gateway calls check(): every sender has passed for a person. "
            f"{_MARK_BOTS}"
        )
    if heard is False:
        return f"{start}, and no person has been heard either. Does the gateway call check()?"
    mentions = any(policy.allow_bots == "mentions" for policy in policies)
    return (
        f"{start}. Either no bot has {'mentioned yours' if mentions else 'written'}, the gateway "
        f"does not call check(), or every sender passes for a person. {_MARK_BOTS} To tell which, "
        "turn on the DEBUG log of loopguard_db, which has a line for each person's message."
    )


def _name(place: Place) -> str:
    parts = ["channels.defaults" if place.channel == ALL else place.channel]
    if place.account != "default":
        parts.append(f"account {place.account}")
    if place.room:
        parts.append(f"conversation {place.room}")
    return printable(", ".join(parts))
