"""What passes between the rule and the store: `Questions`, then `State`, then `Changes`.

The store knows no budget by name. It keeps events, suppressions, counts that can be summed over a
stretch of time, and state rows, whose values mean something only to the rule.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from .holds import Hold


class Cooldown(TypedDict):
    key: int
    """Names its row among the suppressions."""
    started: int
    ends: int


class Entry(TypedDict, total=False):
    """What one budget remembers."""

    cooldown: Cooldown
    """The latest one, unless it was lifted. It may be over."""
    restarted: int
    """When the budget last started afresh."""
    expires: int
    """When the entry stops mattering, if that may be before its row expires."""
    # A streak's.
    count: int
    newest: int
    """When the newest message was written, admitted or not."""
    senders: list[str]
    """Whose messages make up `count`."""
    lone_sender: str
    """The sender that tripped, for as long as it may yet prove to be a feed."""
    lone_messages: int
    feed: bool
    # Not a budget's: when a person last spoke, or a budget last tripped.
    at: int
    unlogged: bool
    """No event has been stored since, to record it for replays."""


Value = dict[str, Entry]


class Stored(NamedTuple):
    """A state row. Each write raises its version, which is how a lost race is noticed."""

    version: int
    value: str
    """A `Value`, as JSON."""
    expires_ms: int


class Span(TypedDict):
    """Asks for the times near some moments. A moment after the clock stands for the clock."""

    key: int
    first_ms: int
    last_ms: int
    reach_ms: int


class Window(NamedTuple):
    """Asks for the sum of the counts within a window's length of a time, or of the clock."""

    key: int
    at_ms: int | None
    length_ms: int


class MessageName(NamedTuple):
    """Asks for an event by its message id or, with none, for the sender's newest admitted one."""

    pair_key: int
    sender: str
    message_id: str | None


class Since(NamedTuple):
    """Asks how many of a sender's events in a thread were written after a time, and counted."""

    pair_key: int
    sender: str
    thread: str
    after_ms: int


@dataclass(slots=True)
class Questions:
    """All that a batch needs to know."""

    first_clock: int | None = None
    last_clock: int | None = None
    """The earliest and the latest time by an injected clock."""
    states: set[int] = field(default_factory=set)
    holds: set[int] = field(default_factory=set)
    event_times: dict[int, Span] = field(default_factory=dict)
    count_times: dict[int, Span] = field(default_factory=dict)
    totals: set[Window] = field(default_factory=set)
    messages: set[MessageName] = field(default_factory=set)
    since: set[Since] = field(default_factory=set)


class EventRow(TypedDict):
    """An event, new or stored. docs/schema.md describes the columns."""

    id: NotRequired[int]
    group: int
    pair_key: int
    seen_ms: int
    written_ms: int
    expires_ms: int
    deliveries: int
    addressed: int
    channel: str
    scope: str
    conversation: str
    sender: str
    receiver: str
    message_id: NotRequired[str]
    thread: NotRequired[str]
    account: NotRequired[str]
    aliases: NotRequired[str]
    round: NotRequired[int]
    exempt: NotRequired[int]
    cooldown_key: NotRequired[int]
    cost: NotRequired[float]
    spoke_ms: NotRequired[int]
    thread_spoke_ms: NotRequired[int]


@dataclass(slots=True)
class State:
    """The answers to some `Questions`, all from one snapshot."""

    now: int
    """The database's clock."""
    moment: float = 0.0
    """When it was asked, on `time.monotonic`."""
    states: dict[int, Stored] = field(default_factory=dict)
    holds: dict[int, list[Hold]] = field(default_factory=dict)
    event_times: dict[int, tuple[list[int], list[int]]] = field(default_factory=dict)
    """For each pair, when its admitted events were written, and the round of each."""
    count_times: dict[int, tuple[list[int], list[int]]] = field(default_factory=dict)
    """For each key, the times of its counts, and the number of events at each."""
    totals: dict[Window, tuple[int, float]] = field(default_factory=dict)
    """Events, and cost in millionths."""
    messages: dict[MessageName, EventRow] = field(default_factory=dict)
    since: dict[Since, int] = field(default_factory=dict)


Row = dict[str, Any]
"""A row to write, by column name. A column that is left out is NULL."""


@dataclass(slots=True)
class Changes:
    """What a batch writes.

    Every row names its `group`. A group's rows are written together or, if one of its state rows
    has changed since it was read, not at all.
    """

    states: list[Row] = field(default_factory=list)
    events: list[EventRow] = field(default_factory=list)
    event_updates: list[Row] = field(default_factory=list)
    cooldowns: list[Row] = field(default_factory=list)
    cooldown_updates: list[Row] = field(default_factory=list)
    counts: list[Row] = field(default_factory=list)
    count_resets: list[Row] = field(default_factory=list)
