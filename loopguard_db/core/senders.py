"""Lists of sender ids, in which a `*` stands for any run of characters."""

from collections.abc import Iterable, Sequence
from typing import Literal

Author = Literal["bot", "human", "self"]


class Senders:
    """Tells whether a sender is on a list. Bridges make ids by pattern, so entries may be too."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._ids = frozenset(entries)
        self._patterns = [entry.split("*") for entry in self._ids if "*" in entry]

    def __contains__(self, sender: str | None) -> bool:
        if sender in self._ids:
            return True
        return bool(sender and any(_matches(parts, sender) for parts in self._patterns))

    def names(self, sender: str | None) -> bool:
        """Whether the sender is listed by its whole id, which outranks another list's pattern."""
        return sender in self._ids


def listed_as(ids: Sequence[str | None], bots: Senders, humans: Senders) -> Author | None:
    """What two lists say of a sender with these ids. A whole id outranks a pattern.

    Where both lists match by pattern it is a person, since people are never refused.
    """
    for id_ in ids:
        if humans.names(id_):
            return "human"
        if bots.names(id_):
            return "bot"
    if any(id_ in humans for id_ in ids):
        return "human"
    return "bot" if any(id_ in bots for id_ in ids) else None


def matches_everyone(entry: str) -> bool:
    """Whether an entry is a bare `*`, which no list may hold."""
    return "*" in entry and not entry.replace("*", "").strip()


def _matches(parts: list[str], sender: str) -> bool:
    first, *middle, last = parts
    if not sender.startswith(first):
        return False
    rest = sender.removeprefix(first)
    for part in middle:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(last)
