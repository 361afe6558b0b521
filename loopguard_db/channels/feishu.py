"""Feishu and Lark: version 2 envelopes, their bare bodies, and REST message objects."""

from collections.abc import Iterator
from typing import Unpack

from ..core.times import MILLISECOND
from ..errors import PayloadError
from .base import Channel, Message, Options, author_of
from .fields import Fields


class Feishu(Channel):
    """`open_id` comes from `bot/v3/info`. It is not the `cli_…` app id."""

    name = "feishu"

    def __init__(
        self, *, open_id: str, app_id: str | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(open_id, **options)
        self._own_ids = {self.receiver, app_id or self.receiver}

    def read(self, payload: Fields) -> Iterator[Message]:
        if "encrypt" in payload:
            raise PayloadError("This feishu payload is encrypted. Decrypt it first.")
        if "header" in payload:
            if payload["header"].get("event_type") != "im.message.receive_v1":
                return
            payload = payload.object("event")
        elif "sender" not in payload and "message" not in payload:
            return
        message = payload if "message_id" in payload else payload.object("message")
        if "system" in (message.get("message_type"), message.get("msg_type")):
            return

        user = payload["sender"]
        sender = user.text("id") or user["sender_id"].need("open_id")
        kind = message.text("chat_type")
        yield Message(
            conversation=message.need("chat_id"),
            sender=sender,
            author=author_of(
                ours=sender in self._own_ids, bot=user.need("sender_type") in ("bot", "app")
            ),
            # Not event_id, which can change when the same message is delivered again.
            message_id=message.need("message_id"),
            # Not root_id, which an ordinary reply has too.
            thread=message.text("thread_id"),
            sent_at=message.time("create_time", MILLISECOND),
            mentioned=any(
                (mention.text("id") or mention["id"].text("open_id")) in self._own_ids
                for mention in message.each("mentions")
            ),
            direct=kind == "p2p" if kind else None,
        )
