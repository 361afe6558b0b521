"""Tries a new hold on recent traffic, so that one with a wrong id is noticed at once."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ..core.holds import ALL, Hold
from ..records import Suppression
from ..store.recent import Traffic

SUGGESTIONS = 3
MAX_COMPARED = 2000
"""How many of the most recently seen ids are compared with one that matched nothing."""

_EVERYTHING = Hold(0, 0, 0, channel=ALL, scope=None, conversation=ALL, bot_a=None, bot_b=None)


class Reach(NamedTuple):
    events: int
    """How many of the events the hold would have stopped."""
    hints: list[str]
    """If there are none, what may be wrong with it."""


def reach(held: Suppression, traffic: list[Traffic]) -> Reach:
    """Narrow the traffic by one of the hold's ids after another, to find the one at fault."""
    steps: list[tuple[str, str, str | None, Callable[[Traffic], Iterable[str]]]] = [
        ("conversation", "conversation", held.conversation, _rooms),
        ("channel", "channel", held.channel, lambda t: [t.ids.channel]),
        ("scope", "scope", held.scope, lambda t: [t.ids.scope]),
        ("bot_a", "bot", held.bot_a, _bots),
        ("bot_b", "bot", held.bot_b, _bots),
    ]
    hold = _EVERYTHING
    for field, noun, typed, ids_of in steps:
        if typed is None or not traffic:
            continue
        hold = replace(hold, **{field: typed})
        covered = [t for t in traffic if hold.covers(t.ids, t.aliases)]
        if not covered:
            threads = _thread_hints(typed, traffic) if noun == "conversation" else ()
            seen = (id_ for t in traffic for id_ in ids_of(t))
            return Reach(0, list(islice(threads, SUGGESTIONS)) or [_nearest(noun, typed, seen)])
        traffic = covered
    return Reach(sum(t.events for t in traffic), [])


def _rooms(traffic: Traffic) -> tuple[str, ...]:
    return traffic.ids.conversation, *traffic.aliases


def _bots(traffic: Traffic) -> tuple[str, ...]:
    return traffic.ids.sender, traffic.ids.receiver


def _nearest(noun: str, typed: str, seen: Iterable[str]) -> str:
    candidates = list(dict.fromkeys(seen))[:MAX_COMPARED]
    nearest = get_close_matches(typed, candidates, SUGGESTIONS, cutoff=0)
    return f"The {noun} {typed} matched nothing. The nearest seen: {', '.join(nearest)}"


def _thread_hints(typed: str, traffic: list[Traffic]) -> Iterator[str]:
    """For a thread's id, given alone or together with its conversation's."""
    rooms = {
        (ids.channel, ids.conversation): None
        for ids in (t.ids for t in traffic if t.ids.thread)
        if typed == ids.thread or (ids.thread in typed and ids.conversation in typed)
    }
    for channel, conversation in rooms:
        command = ["loopguard-db", "hold", "--channel", channel, "--conversation", conversation]
        yield f"{typed} is a thread. Hold its whole conversation: {shlex.join(command)}"
