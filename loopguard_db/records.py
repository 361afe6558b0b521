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
    since: datetime | None


@dataclass(frozen=True, slots=True)
class Suppression:
    """A cooldown or a hold: one row of `loopguard_cooldown_history`."""

    id: int
    channel: str
    scope: str | None
    conversation: str | None
    bot_a: str | None
    bot_b: str | None
    receiver: str | None
    reason: Reason
    started_at: datetime
    ends_at: datetime | None
    dropped: int
    max_events_per_window: int | None
    window_seconds: int | None
    cooldown_seconds: int | None
    held_by: str | None
    hold_note: str | None
    released_at: datetime | None
    released_by: str | None
    note: str | None
    thread: str | None
    observed: bool


@dataclass(frozen=True, slots=True)
class PairActivity:
    """The stored events of one pair: one row of `loopguard_pair_activity`."""

    channel: str
    scope: str
    conversation: str
    bot_a: str
    bot_b: str
    admitted: int
    dropped: int
    first_seen: datetime
    last_seen: datetime
    cost: float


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
