"""The settings in force for one event."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal


@dataclass(frozen=True, slots=True)
class Limit:
    """No more than so many events in any window of so many seconds."""

    max_events_per_window: int
    window_seconds: int


@dataclass(frozen=True, slots=True)
class CostLimit:
    """No new event while those in the last so many seconds have cost this much or more."""

    max_cost_per_window: Decimal
    window_seconds: int


STANDARD_UNATTENDED = (Limit(50, 3600), Limit(120, 86400))
"""What `unattended: true` stands for."""

MAX_AMOUNT = 10**12
"""The most that one charge, or one limit on cost, may be."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What all the layers of a config come to. The defaults here are the built-in layer."""

    enabled: bool = True
    max_events_per_window: int = 20
    window_seconds: int = 60
    cooldown_seconds: int = 60
    max_streak: int | Literal[False] | None = None
    """False is off. None is unset, and is replaced by what the other settings imply."""
    streak_gap_seconds: int = 240
    unattended: tuple[Limit, ...] = ()
    ceiling: tuple[Limit | CostLimit, ...] = ()
    observe_only: bool = False
    exempt_senders: frozenset[str] = frozenset()
    bot_senders: frozenset[str] = frozenset()
    human_senders: frozenset[str] = frozenset()
    allow_bots: bool | Literal["mentions"] = True

    def __post_init__(self) -> None:
        if self.max_streak is None:
            implied = False if self.unattended else max(100, 5 * self.max_events_per_window)
            object.__setattr__(self, "max_streak", implied)

    @cached_property
    def unattended_by_length(self) -> tuple[Limit, ...]:
        """The longest window first."""
        return tuple(sorted(self.unattended, key=lambda limit: -limit.window_seconds))

    @cached_property
    def unattended_windows_ms(self) -> tuple[int, ...]:
        return tuple(limit.window_seconds * 1000 for limit in self.unattended_by_length)

    @cached_property
    def longest_window_ms(self) -> int:
        return max((self.window_seconds * 1000, *self.unattended_windows_ms))
