"""What the audit and operating calls of a guard return."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from .core.events import Reason


class Filter(TypedDict, total=False):
    """What narrows a report. Ids match exactly, and a channel in any case. None matches all."""

    channel: str | None
    scope: str | None
    conversation: str | int | None
    bot: str | int | None
    """Either end of a message: its sender or its receiver."""
    since: datetime | None
    """Leaves out what was over before this time, which must be an aware one."""


@dataclass(frozen=True, slots=True)
class Suppression:
    """A cooldown or a hold: one row of `loopguard_cooldown_history`.

    Its ids say whom it stops, and one that is None does not narrow it. The exception is a streak's
    `thread`, where None means outside any thread.
    """

    id: int
    """What `release` takes."""
    channel: str
    scope: str | None
    conversation: str | None
    """None for a ceiling, and "*" for a hold on every conversation."""
    bot_a: str | None
    """With `bot_b`, the pair that it stops. Alone, the one bot that a hold is on."""
    bot_b: str | None
    receiver: str | None
    """Our bot, for the budgets that count all senders together."""
    reason: Reason
    started_at: datetime
    ends_at: datetime | None
    """When it was due to end, even if it was released sooner. None for a hold without an end."""
    dropped: int
    """How many messages it has refused, with the one that tripped and without repeats."""
    max_events_per_window: int | None
    """The limit that was reached. None for a hold, and for a limit on cost."""
    window_seconds: int | None
    cooldown_seconds: int | None
    held_by: str | None
    hold_note: str | None
    released_at: datetime | None
    released_by: str | None
    """The operator, or "person" where someone's message ended it."""
    note: str | None
    """The release's note, or else the hold's."""
    thread: str | None
    observed: bool
    """It tripped under `observeOnly`, which allows the messages that it counts as dropped."""


@dataclass(frozen=True, slots=True)
class PairActivity:
    """The stored events of one pair: one row of `loopguard_pair_activity`."""

    channel: str
    scope: str
    conversation: str
    bot_a: str
    bot_b: str
    admitted: int
    """Messages in both directions, exempt ones included and repeats left out."""
    dropped: int
    first_seen: datetime
    """Of the events that have not been pruned, so the pair may be older."""
    last_seen: datetime
    cost: float
    """The sum of what `charge` has added to these events."""


@dataclass(frozen=True, slots=True)
class Period:
    """The stored events in one stretch of time."""

    starts_at: datetime
    ends_at: datetime
    admitted: int
    dropped: int


@dataclass(frozen=True, slots=True)
class Pruned:
    """How many rows a prune has deleted."""

    events: int = 0
    people: int = 0
    """The rows that remembered streaks, restarts and when people spoke."""
    cooldowns: int = 0


@dataclass(frozen=True, slots=True)
class RunningStreak:
    """The bots' messages to one receiver in one thread, so far with no person and no gap."""

    channel: str
    scope: str
    conversation: str
    thread: str | None
    receiver: str
    length: int
    limit: int | None
    """The length past which it trips, or None if this guard's config has streaks off there."""
    last_event: datetime


@dataclass(frozen=True, slots=True)
class Health:
    """What a guard found when it looked itself over."""

    database: str
    revision: str
    last_events: dict[str, datetime | None]
    """For each channel that is configured or has stored events, when it last sent one."""
    warnings: list[str]
    config: str | None
    """The absolute path of the config file, or None if the settings did not come from one."""
    streaks: list[RunningStreak]
    """The few longest that are running, longest first."""
