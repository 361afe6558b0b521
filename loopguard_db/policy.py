"""The settings in force for one event."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal


@dataclass(frozen=True, slots=True)
class Limit:
    """No more than so many events in any window of so many seconds."""

    max_events_per_window: int
    window_seconds: int


STANDARD_UNATTENDED = (Limit(50, 3600), Limit(120, 86400))
"""What `unattended: true` stands for."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What all the layers of a config come to. The defaults here are the built-in layer."""

    enabled: bool = True
    max_events_per_window: int = 20
    window_seconds: int = 60
    cooldown_seconds: int = 60
    unattended: tuple[Limit, ...] = ()
    exempt_senders: frozenset[str] = frozenset()
    allow_bots: bool | Literal["mentions"] = True

    @cached_property
    def unattended_windows_ms(self) -> tuple[int, ...]:
        """The longest first."""
        return tuple(sorted((n.window_seconds * 1000 for n in self.unattended), reverse=True))

    @cached_property
    def longest_window_ms(self) -> int:
        return max((self.window_seconds * 1000, *self.unattended_windows_ms))
