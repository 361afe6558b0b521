"""All that follows from who wrote to whom, and where. It is the same for each of their messages."""

from functools import lru_cache

from msgspec import Struct

from .budgets import KINDS, Budget
from .holds import hold_keys
from .keys import Ids, Keys, keys_of


class Route(Struct, frozen=True):
    keys: Keys
    budgets: tuple[Budget, ...]
    """An exempt sender has none."""
    states: tuple[int, ...]
    """The keys of the state rows that a check reads."""
    holds: tuple[int, ...]
    """The keys of the holds that could cover a message."""


# The same few bots send most of the events, and a look-up costs a twentieth of working this out.
@lru_cache(maxsize=2048)
def route_of(ids: Ids, aliases: tuple[str, ...], kinds: tuple[str, ...]) -> Route:
    keys = keys_of(ids)
    budgets = tuple(KINDS[kind](ids, keys) for kind in kinds)
    states = {keys.conversation, keys.thread, keys.incident, *(budget.row for budget in budgets)}
    return Route(keys, budgets, tuple(states), hold_keys(ids, aliases))
