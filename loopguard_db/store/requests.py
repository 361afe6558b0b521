"""What waits to be written: checks of bots' messages, and notes that a person spoke."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ..core.events import Event
from ..core.policy import Policy
from ..core.times import to_ms
from ..rules import Case, Decision
from .tables import digest, room_key
from .waiters import Waiter


# The same few bots send most of the events, and a look-up costs a tenth of the digests.
@lru_cache(maxsize=2048)
def _pair_keys(*ids: str) -> tuple[int, int, tuple[str, str]]:
    channel, scope, conversation, sender, receiver = ids
    bots = (sender, receiver) if sender < receiver else (receiver, sender)
    pair = digest("pair", channel, scope, conversation, *bots)
    return room_key(channel, conversation), pair, bots


@lru_cache(maxsize=2048)
def _receiver_keys(*ids: str) -> tuple[int, int]:
    return digest("receiver", *ids), _conversation_keys(*ids[:3])[1]


@lru_cache(maxsize=2048)
def _conversation_keys(channel: str, scope: str, conversation: str) -> tuple[int, int]:
    return room_key(channel, conversation), digest("people", channel, scope, conversation)


@dataclass(slots=True, eq=False, init=False)
class Check(Case):
    """A screened event whose caller waits. Its batch reads the rest of the case, and decides it."""

    waiter: Waiter
    deadline: float
    clock: int | None
    """The injected clock's time, or None to use the database's."""
    note: "Note | None"
    """A person's turn that came before this check, and was not yet written."""
    bots: tuple[str, str]
    room_key: int
    pair_key: int
    receiver_key: int
    people_key: int
    decision: Decision

    def __init__(
        self, event: Event, policy: Policy, clock: int | None, waiter: Waiter, deadline: float
    ) -> None:
        self.event, self.policy, self.clock = event, policy, clock
        self.waiter, self.deadline = waiter, deadline
        self.note = self.receiver = None

        place = event.channel, event.scope, event.conversation
        self.room_key, self.pair_key, self.bots = _pair_keys(*place, event.sender, event.receiver)
        self.receiver_key = self.people_key = 0
        if policy.unattended:
            self.receiver_key, self.people_key = _receiver_keys(*place, event.receiver)


class Note:
    """That a person spoke in a conversation, and when. Nobody waits for it."""

    __slots__ = ("conversation", "heard", "keep_ms", "key", "now", "room_key", "sent", "written")

    def __init__(self, event: Event, now: int | None, keep_ms: int) -> None:
        self.conversation = (event.channel, event.scope, event.conversation)
        self.room_key, self.key = _conversation_keys(*self.conversation)
        self.sent = None if event.sent_at is None else to_ms(event.sent_at)
        self.now = now
        self.heard = time.monotonic()
        self.keep_ms = keep_ms
        self.written = False

    def spoke(self, now: int, moment: float) -> int:
        """When the person spoke, given what the clock read at a `time.monotonic` moment.

        A note may wait out an outage, and must not then pass for a new message.
        """
        heard = now - int((moment - self.heard) * 1000) if self.now is None else self.now
        return heard if self.sent is None else min(self.sent, heard)


class Notes:
    """The latest unwritten note of each conversation. Safe to use from several threads."""

    LIMIT = 10_000

    def __init__(self) -> None:
        self._notes: OrderedDict[int, Note] = OrderedDict()
        self._lock = threading.Lock()
        self.get = self._notes.get

    def __len__(self) -> int:
        return len(self._notes)

    def add(self, note: Note) -> None:
        with self._lock:
            if waiting := self._notes.get(note.key):
                now = time.time_ns() // 1_000_000
                if waiting.spoke(now, note.heard) > note.spoke(now, note.heard):
                    return
            self._notes[note.key] = note
            if len(self._notes) > self.LIMIT:
                # Losing one errs on the safe side: its conversation stays unattended.
                self._notes.popitem(last=False)

    def oldest(self, count: int) -> list[Note]:
        with self._lock:
            return list(islice(self._notes.values(), count))

    def mark_written(self, notes: list[Note]) -> None:
        with self._lock:
            for note in notes:
                note.written = True
                if self._notes.get(note.key) is note:
                    del self._notes[note.key]
