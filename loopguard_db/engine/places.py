"""Walks a config, for the questions that are about all of a channel and not about one event."""

from collections.abc import Iterator
from typing import NamedTuple

from ..config import Config
from ..core.holds import ALL, room_name
from ..core.policy import Policy
from ..core.text import folded


class Place(NamedTuple):
    """Somewhere that can have settings of its own."""

    channel: str
    """`ALL` stands for the channels that the config does not name."""
    account: str
    room: str | None
    """None stands for the rooms that the config does not name."""
    policy: Policy


def places(
    config: Config, channel: str = ALL, scope: str | None = None, conversation: str = ALL
) -> Iterator[Place]:
    """Each place within a channel, a scope and a conversation, the wider ones first."""
    named = config.channels
    for name in [ALL, *named] if channel == ALL else [channel]:
        accounts = list(dict.fromkeys(["default", *named.get(name, ())]))
        # A scope that is no account's name could be any account's.
        if scope is not None and folded(scope) in accounts:
            accounts = [folded(scope)]
        for account in accounts:
            rooms: list[str | None] = [room_name(name, conversation)]
            if rooms == [ALL]:
                rooms = [None, *config.rooms(name, account)]
            for room in rooms:
                yield Place(name, account, room, config.policy(name, account, room))
