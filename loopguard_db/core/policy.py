"""The settings in force for one event."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal

from .senders import Author, Senders, listed_as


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

MILLION = 10**6
"""Costs are kept as whole millionths, so that they add up exactly."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The settings for one account in one conversation, as `Config.policy` gives them.

    The defaults here are the built-in settings. Values are checked when a config is loaded, and
    not here, so a guard takes a config and never a `Policy`.
    """

    enabled: bool = True
    """False switches off every budget, and holds too."""
    max_events_per_window: int = 20
    """How many messages a pair of bots may exchange in a conversation in `window_seconds`."""
    window_seconds: int = 60
    cooldown_seconds: int = 60
    """For how long a pair is suppressed once it has tripped."""
    max_streak: int | Literal[False] | None = None
    """The longest streak, or False for no limit. None is replaced by what the rest implies."""
    streak_gap_seconds: int = 240
    """The silence that ends a streak."""
    unattended: tuple[Limit, ...] = ()
    """Limits on one receiver's messages in a conversation since a person last spoke there."""
    ceiling: tuple[Limit | CostLimit, ...] = ()
    """Limits on one receiver's messages, or on their cost, over all its conversations."""
    observe_only: bool = False
    """Judge and record as usual, but allow what a budget or a repeat would refuse."""
    exempt_senders: frozenset[str] = frozenset()
    """Senders that no budget counts or stops. In all three lists, `*` stands for any characters."""
    bot_senders: frozenset[str] = frozenset()
    """Senders that are bots, whatever an event's `author` says."""
    human_senders: frozenset[str] = frozenset()
    """Senders that are people, whatever an event's `author` says."""
    allow_bots: bool | Literal["mentions"] = True
    """False refuses every bot, and "mentions" those that do not address us."""

    def __post_init__(self) -> None:
        if self.max_streak is None:
            implied = False if self.unattended else max(100, 5 * self.max_events_per_window)
            object.__setattr__(self, "max_streak", implied)

    def author(self, author: Author, sender: str | None) -> Author:
        """Who wrote a message, once `botSenders` and `humanSenders` have had their say."""
        if author == "self" or not (self.bot_senders or self.human_senders):
            return author
        return listed_as([sender], *self._bots_and_humans) or author

    def exempts(self, sender: str | None) -> bool:
        """Whether `exemptSenders` lists this sender."""
        return bool(self.exempt_senders) and sender in self._exempt

    @cached_property
    def budgets(self) -> tuple[str, ...]:
        """The reason of each budget that is switched on, in the order in which they are tried."""
        switches = {
            "pair_budget": True,
            "unattended_budget": self.unattended,
            "streak": self.max_streak,
            "ceiling": self.ceiling,
        }
        return tuple(reason for reason, on in switches.items() if on)

    @cached_property
    def longest_window_ms(self) -> int:
        """For how long an admitted event may bear on a verdict."""
        others = [limit.window_seconds for limit in self.unattended + self.ceiling]
        return 1000 * max([self.window_seconds, *others])

    @cached_property
    def _bots_and_humans(self) -> tuple[Senders, Senders]:
        return Senders(self.bot_senders), Senders(self.human_senders)

    @cached_property
    def _exempt(self) -> Senders:
        return Senders(self.exempt_senders)
