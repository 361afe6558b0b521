"""What the rule asks of the store (`Questions`), and what it is told (`State`).

The store knows no budget by name. It keeps events, suppressions, counts that can be summed over a
stretch of time, and state rows, whose values mean something only to the rule.

These are msgspec structs because each check makes several, and reads or writes most as JSON. A
field has the name of its column. `gc=False` is safe, since none of them is ever part of a cycle.
"""

from msgspec import Struct, json

from .holds import Hold
from .times import FOREVER


class Cooldown(Struct, frozen=True, gc=False):
    key: int
    """Names its row among the suppressions."""
    started: int
    ends: int


class Entry(Struct, omit_defaults=True, gc=False):
    """What one budget remembers."""

    cooldown: Cooldown | None = None
    """The latest one, unless it was lifted. It may be over."""
    restarted: int = 0
    """When the budget last started afresh."""
    expires: int = FOREVER
    """When the entry stops mattering, if that may be before its row expires."""
    # A streak's.
    count: int = 0
    newest: int | None = None
    """When the newest message was written, admitted or not."""
    senders: tuple[str, ...] = ()
    """Whose messages make up `count`."""
    lone_sender: str | None = None
    """The sender that tripped, for as long as it may yet prove to be a feed."""
    lone_messages: int = 0
    feed: bool = False
    # Not a budget's: when a person last spoke, or a budget last tripped.
    at: int | None = None
    unlogged: bool = False
    """No event has been stored since, to record it for replays."""


NOTHING = Entry()
"""Stands for an entry that is not there. Never change it."""

Value = dict[str, Entry]
"""What a state row holds."""

decode_value = json.Decoder(Value).decode


# Questions.


class Span(Struct, gc=False):
    """Asks for the times near some moments. A moment after the clock stands for the clock."""

    key: int
    first_ms: int
    last_ms: int
    reach_ms: int
    one_window: int = 1
    """1 if all who ask look at the same window, and otherwise 0."""


class Window(Struct, frozen=True, gc=False):
    """Asks for the sum of the counts within a window's length of a time, or of the clock."""

    key: int
    at_ms: int | None
    length_ms: int


class MessageName(Struct, frozen=True, gc=False):
    """Asks for an event by its message id or, with none, for the sender's newest admitted one."""

    pair_key: int
    sender: str
    message_id: str | None


class Since(Struct, frozen=True, gc=False):
    """Asks how many of a sender's events in a thread were written after a time, and counted."""

    pair_key: int
    sender: str
    thread: str
    after_ms: int


class Questions(Struct):
    """All that a batch needs to know."""

    first_clock: int | None = None
    last_clock: int | None = None
    """The earliest and the latest time by an injected clock."""
    states: set[int] = set()
    holds: set[int] = set()
    event_times: dict[int, Span] = {}
    count_times: dict[int, Span] = {}
    totals: set[Window] = set()
    messages: set[MessageName] = set()
    newest: set[MessageName] = set()
    """The names that have no message id."""
    since: set[Since] = set()


# Answers.


class Answer(Struct, array_like=True, gc=False):
    """A row that the store has found."""


class Stored(Answer):
    """A state row. Each write raises its version, which is how a lost race is noticed."""

    key: int
    version: int
    expires_ms: int
    value: str
    """A `Value`, as JSON."""


class EventTimes(Answer):
    """When a pair's counted events were written, and the round of each.

    Usually there is one window, and they are all of one round and no later than its end. Then only
    their number matters, so they are given as `copies` of one event at that end.
    """

    key: int
    times: list[int]
    rounds: list[int]
    copies: int = 1

    def since(self, round_: int) -> list[int]:
        """The times from this round on, as a new sorted list."""
        times = self.times
        if round_:
            times = [at for at, its in zip(times, self.rounds, strict=True) if its >= round_]
        return sorted(times) * self.copies


class CountTimes(Answer):
    """The times of a key's counts, and the number of events at each."""

    key: int
    times: list[int]
    events: list[int]


class Total(Answer):
    """What is counted within a `Window`."""

    key: int
    at_ms: int | None
    length_ms: int
    events: int
    cost: float
    """In millionths."""


class Message(Answer):
    """A stored event, so far as a repeat or a charge must know it."""

    id: int
    pair_key: int
    sender: str
    message_id: str | None
    seen_ms: int
    written_ms: int
    expires_ms: int
    deliveries: int
    addressed: int
    exempt: int | None


class Counted(Answer):
    """How many events a `Since` found."""

    pair_key: int
    sender: str
    thread: str
    after_ms: int
    events: int


class State(Struct):
    """The answers to some `Questions`, all from one snapshot."""

    now: int
    """The database's clock."""
    moment: float = 0.0
    """When it was asked, on `time.monotonic`."""
    states: dict[int, Stored] = {}
    holds: dict[int, list[Hold]] = {}
    event_times: dict[int, EventTimes] = {}
    count_times: dict[int, CountTimes] = {}
    totals: dict[Window, Total] = {}
    messages: dict[MessageName, Message] = {}
    since: dict[Since, int] = {}
