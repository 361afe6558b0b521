"""Matrix: single events, `/sync` responses and application service transactions."""

import re
from collections.abc import Iterable, Iterator
from typing import Unpack
from urllib.parse import unquote

from ..core.events import Event
from ..core.times import MILLISECOND
from .base import Channel, Message, Options, author_of
from .fields import Fields, Payload

_WRITTEN = ("m.room.message", "m.sticker", "m.room.encrypted")
_EVENT_ID = re.compile("[!-~]{1,255}")


class Matrix(Channel):
    """Matrix has no bot flag: list in `bots` every peer that does not send `m.notice`."""

    name = "matrix"

    def __init__(self, *, user_id: str, **options: Unpack[Options]) -> None:
        super().__init__(user_id, **options)
        self._own_id = re.compile(rf"{re.escape(self.receiver)}(?![\w-]|[.:]\w)")

    def event(
        self,
        payload: Payload,
        room_id: str | None = None,
        *,
        aliases: Iterable[str | int] = (),
        direct: bool | None = None,
    ) -> Event | None:
        """An event from `/sync` says neither which room it is in nor whether that is direct."""
        given = Fields.parse(payload, "matrix payload").raw
        known = {"room_id": given.get("room_id") or room_id, "is_direct": direct}
        return super().event({**given, **known}, aliases=aliases)

    def read(self, payload: Fields) -> Iterator[Message]:
        if "type" in payload:
            yield from self._read_one(payload, None)
            return
        for event in payload.each("events"):
            yield from self._read_one(event, None)
        rooms = payload["rooms"]["join"]
        for room_id, room in rooms.raw.items():
            if isinstance(room, dict):
                timeline = Fields(room, f"{rooms.path}.*", rooms.strict)["timeline"]
                for event in timeline.each("events"):
                    yield from self._read_one(event, room_id)

    def _read_one(self, event: Fields, room_id: str | None) -> Iterator[Message]:
        if event.get("type") not in _WRITTEN or "state_key" in event:
            return
        content = event.object("content")
        relation = content["m.relates_to"]
        redacted, reaction = not content.raw, relation.get("rel_type") == "m.annotation"
        if redacted or reaction or content.get("msgtype") == "m.server_notice":
            return
        # The sender writes the relation, so a broken one is no error: it just relates to nothing.
        original = relation.text("event_id") or ""
        related = relation.get("rel_type") if _EVENT_ID.fullmatch(original) else None
        edit = related == "m.replace"
        if edit and "m.new_content" in content:
            content = content["m.new_content"]
        sender = event.need("sender")
        yield Message(
            conversation=room_id or event.need("room_id"),
            sender=sender,
            author=author_of(
                ours=sender == self.receiver, bot=content.get("msgtype") == "m.notice"
            ),
            message_id=original if edit else event.need("event_id"),
            sent_at=event.time("origin_server_ts", MILLISECOND),
            thread=original if related == "m.thread" else None,
            edit=edit,
            mentioned=None if event.get("type") == "m.room.encrypted" else self._mentioned(content),
            direct=event.get("is_direct"),
        )

    def _mentioned(self, content: Fields) -> bool:
        if "m.mentions" in content:
            users = content["m.mentions"].get("user_ids")
            return isinstance(users, list) and self.receiver in users
        # An older client. A reply quotes its original, whose mentions are not this message's.
        html = (content.text("formatted_body") or "").rpartition("</mx-reply>")[2]
        lines = (content.text("body") or "").splitlines()
        own_words = [unquote(html), *(line for line in lines if not line.startswith(">"))]
        return any(self._own_id.search(text) for text in own_words)
