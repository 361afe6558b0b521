"""Lists of sender ids, in which a `*` stands for any run of characters."""

from collections.abc import Iterable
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
