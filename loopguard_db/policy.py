"""The settings in force for one event."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Limit:
    """No more than so many events in any window of so many seconds."""

    max_events_per_window: int
    window_seconds: int


STANDARD_UNATTENDED = (Limit(50, 3600), Limit(120, 86400))
"""What `unattended: true` stands for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What all the layers of a config come to. The defaults here are the built-in layer."""

    enabled: bool = True
    max_events_per_window: int = 20
    window_seconds: int = 60
    cooldown_seconds: int = 60
    unattended: tuple[Limit, ...] = ()
    exempt_senders: frozenset[str] = frozenset()
    allow_bots: bool | Literal["mentions"] = True

    @property
    def longest_window_seconds(self) -> int:
        longest = self.window_seconds
        for limit in self.unattended:
            longest = max(longest, limit.window_seconds)
        return longest
