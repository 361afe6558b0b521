"""What the rule has the store write. docs/schema.md describes the columns."""

from msgspec import Struct


class Change(Struct, omit_defaults=True, gc=False):
    """A row to write. Its fields have the names of the columns, and None is NULL."""

    group: int
    """A group's rows are written together or, if one of its state rows has changed since it was
    read, not at all."""


class StateRow(Change):
    key: int
    read_version: int
    """0 if the row is new."""
    version: int
    expires_ms: int
    value: str


class EventRow(Change):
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
    message_id: str | None = None
    thread: str | None = None
    account: str | None = None
    aliases: str | None = None
    round: int | None = None
    exempt: int | None = None
    cooldown_key: int | None = None
    """The suppression that dropped it, which may have no id yet."""
    cost: float | None = None
    spoke_ms: int | None = None
    thread_spoke_ms: int | None = None


class EventUpdate(Change):
    """Adds to a stored event's `deliveries` and `cost`, and sets `addressed`."""

    id: int
    deliveries: int
    addressed: int
    cost: float


class CooldownUpdate(Change):
    """Adds to a stored suppression's `dropped`, and records a release unless there has been one."""

    key: int
    dropped: int
    released_ms: int | None = None
    released_by: str | None = None
    release_note: str | None = None


class CooldownRow(CooldownUpdate, kw_only=True):
    reason: str
    started_ms: int
    ends_ms: int
    observed: int
    channel: str
    scope: str
    conversation: str | None = None
    thread: str | None = None
    bot_a: str | None = None
    bot_b: str | None = None
    receiver: str | None = None
    max_events_per_window: int | None = None
    window_seconds: int | None = None


class CountRow(Change):
    key: int
    at_ms: int
    expires_ms: int
    events: int
    cost: float


class CountReset(Change):
    """Deletes what is counted under a key, up to and including a time."""

    key: int
    until_ms: int


class Changes(Struct):
    """What a batch writes."""

    states: list[StateRow] = []
    events: list[EventRow] = []
    event_updates: list[EventUpdate] = []
    cooldowns: list[CooldownRow] = []
    cooldown_updates: list[CooldownUpdate] = []
    counts: list[CountRow] = []
    count_resets: list[CountReset] = []
