"""Which messages a hold stops. Holds are typed in a hurry, so they match forgivingly."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from .keys import Ids, digest
from .text import folded

ALL = "*"
"""As a hold's channel or conversation: every one."""

_PREFIX = re.compile(r"^(channel|room):\s*", re.IGNORECASE)


class Hold(Struct, array_like=True, frozen=True):
    """A running hold. With `bot_a` alone it covers that bot, and with `bot_b` too, that pair."""

    key: int
    hold_key: int
    ends_ms: int
    channel: str
    scope: str | None
    conversation: str
    bot_a: str | None
    bot_b: str | None

    def covers(self, ids: Ids, aliases: Iterable[str]) -> bool:
        rooms = {room_name(ids.channel, room) for room in (ALL, ids.conversation, *aliases)}
        bots = bot_name(ids.channel, ids.sender), bot_name(ids.channel, ids.receiver)
        return (
            self.channel in (ALL, ids.channel)
            and (self.scope is None or folded(self.scope) == folded(ids.scope))
            and room_name(ids.channel, self.conversation) in rooms
            and all(bot_name(ids.channel, bot) in bots for bot in (self.bot_a, self.bot_b) if bot)
        )


def room_name(channel: str, room: str) -> str:
    """A conversation's id or alias, without what does not tell one room from another."""
    name = _PREFIX.sub("", room.strip())
    return name.lower() if channel == "slack" else name


def bot_name(channel: str, bot: str) -> str:
    """A bot's id, in one letter case where the platform does not tell ids apart by that."""
    return bot.lower() if channel == "slack" else bot


def hold_key(conversation: str, bot: str | None = None) -> int:
    """What a hold is filed under: its conversation or, if it is on all of them, its bot.

    The key only narrows the search. `Hold.covers` has the last word.
    """
    room = room_name("", conversation).lower()
    return digest("hold", room, bot.lower() if bot and room == ALL else "")


def hold_keys(ids: Ids, aliases: tuple[str, ...]) -> tuple[int, ...]:
    """The keys of all the holds that could cover a message, the narrowest first."""
    return (*map(hold_key, (ids.conversation, *aliases)), *_wide_keys(ids.sender, ids.receiver))


@lru_cache(maxsize=256)
def _wide_keys(sender: str, receiver: str) -> tuple[int, ...]:
    return hold_key(ALL, sender), hold_key(ALL, receiver), hold_key(ALL)
