"""What `rules.decide` can be asked to do. Whatever changes a budget is one of these."""

from dataclasses import dataclass

from msgspec import Struct

from .events import Event, Reason
from .keys import Ids
from .policy import Policy
from .route import Route, route_of
from .state import MessageName

_NOWHERE = Ids("", "", "")


class Check(Struct, gc=False):
    """Judge a bot's message. `new_check` makes one."""

    ids: Ids
    clock: int | None
    """The time by an injected clock, or None to use the database's."""
    event: Event
    policy: Policy
    route: Route
    message: MessageName | None
    sent: int | None
    heard: float
    """When the guard was asked, on `time.monotonic`."""


def new_check(
    event: Event, policy: Policy, clock: int | None, sent: int | None, heard: float = 0.0
) -> Check:
    budgets = () if policy.exempts(event.sender) else policy.budgets
    ids, id_ = Ids.of(event), event.message_id
    route = route_of(ids, event.aliases, budgets)
    message = MessageName(route.keys.pair, ids.sender, id_) if id_ else None
    return Check(ids, clock, event, policy, route, message, sent, heard)


@dataclass(slots=True)
class Person:
    """Take note that a person spoke."""

    ids: Ids
    clock: int | None
    policy: Policy
    sent: int | None
    heard: float
    """When the guard was told, on `time.monotonic`."""

    def spoke(self, now: int, moment: float) -> int:
        """When the person spoke, given that the database's clock read `now` at that moment.

        This may wait out an outage, and must not then pass for a new message.
        """
        heard = self.clock
        if heard is None:
            heard = now - max(0, int((moment - self.heard) * 1000))
        return heard if self.sent is None else min(self.sent, heard)


@dataclass(slots=True)
class Charge:
    """Add to the cost of an admitted event."""

    ids: Ids
    clock: int | None
    policy: Policy
    message_id: str | None
    millionths: int


@dataclass(slots=True)
class Release:
    """End a suppression, and restart the budget that it belongs to."""

    ids: Ids
    clock: int | None
    key: int
    reason: Reason
    by: str
    note: str | None


@dataclass(slots=True)
class Touch:
    """Write something harmless, to learn whether the database takes writes again."""

    clock: int | None
    ids: Ids = _NOWHERE


@dataclass(slots=True)
class Connect:
    """Only connect. It never reaches the rule."""

    clock: None = None
    ids: Ids = _NOWHERE


Request = Check | Person | Charge | Release | Touch | Connect
