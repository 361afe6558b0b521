"""The 64-bit keys under which the store files things. Short keys keep its indexes small.

Keys are stored, so changing how one is made takes a migration.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from .events import Event


def digest(*ids: str) -> int:
    """The key of some ids. No id holds a NUL, so joining them by NULs is unambiguous."""
    return int.from_bytes(blake2b("\0".join(ids).encode(), digest_size=8).digest(), signed=True)


class Ids(NamedTuple):
    """Who wrote to whom, and where. An id that does not apply is empty."""

    channel: str
    scope: str
    conversation: str
    thread: str = ""
    sender: str = ""
    receiver: str = ""

    @classmethod
    def of(cls, event: Event) -> "Ids":
        ids = (
            event.channel,
            event.scope or "",
            event.conversation or "",
            event.thread or "",
            event.sender or "",
            event.receiver or "",
        )
        return tuple.__new__(cls, ids)  # Twice as fast as calling the class.


class Keys(Struct, frozen=True, gc=False):
    """The keys that follow from some `Ids`."""

    pair: int
    """What the events between the sender and the receiver, in both directions, are filed under."""
    conversation: int
    """The state row of the conversation in this scope."""
    thread: int
    """The state row of the thread. Outside a thread, that is the conversation's."""
    incident: int
    """The state row that says when a budget last tripped in the conversation, in any scope."""


@lru_cache(maxsize=1024)
def keys_of(ids: Ids) -> Keys:
    where = ids.channel, ids.scope, ids.conversation
    conversation = digest("conversation", *where)
    return Keys(
        pair=digest("pair", *where, *sorted((ids.sender, ids.receiver))),
        conversation=conversation,
        thread=digest("thread", *where, ids.thread) if ids.thread else conversation,
        incident=digest("incident", ids.channel, ids.conversation),
    )
