"""Telegram: updates and bare messages."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Unpack

from .base import Channel, Message, Options, author_of
from .fields import Fields

MESSAGE_UPDATES = (
    *("message", "channel_post", "business_message", "guest_message"),
    *("edited_message", "edited_channel_post", "edited_business_message"),
)
# A message with none of these is a service message, of which there are dozens of kinds.
_CONTENT = (
    *("text", "caption", "rich_message", "photo", "live_photo", "video", "video_note", "animation"),
    *("audio", "voice", "document", "sticker", "story", "paid_media", "contact", "location"),
    *("venue", "poll", "dice", "game", "checklist", "invoice", "giveaway"),
)
_SECOND = timedelta(seconds=1)


class Telegram(Channel):
    """`user_id` is the number that starts the token. `@mentions` need `username`."""

    name = "telegram"

    def __init__(
        self, *, user_id: str | int, username: str | None = None, **options: Unpack[Options]
    ) -> None:
        # Someone who passes the whole token must not find it stored in every row.
        super().__init__(
            user_id.partition(":")[0] if isinstance(user_id, str) else user_id, **options
        )
        self._handle = f"@{username.removeprefix('@').lower()}" if username else None

    def read(self, payload: Fields) -> Iterator[Message]:
        kind = next((kind for kind in MESSAGE_UPDATES if kind in payload), None)
        if "id" in payload or (kind is None and "chat" not in payload and "from" not in payload):
            return  # A bare callback query has an id, and holds the message with the button.
        message = payload.object(kind) if kind else payload
        if not any(map(message.get, _CONTENT)):
            return

        # With sender_chat, `from` is a stand-in that claims to be a bot.
        as_chat = "sender_chat" in message
        user = message["sender_chat" if as_chat else "from"]
        sender, agent = user.need("id"), message["sender_business_bot"].text("id")
        chat, message_id = message["chat"], message.need("message_id")
        yield Message(
            conversation=chat.need("id"),
            sender=sender,
            author=author_of(
                ours=self.receiver in (sender, agent), bot=agent or user.get("is_bot")
            ),
            other_ids=(agent,),
            message_id=None if message_id == "0" else message_id,
            sent_at=message.time("date", _SECOND),
            edit=kind.startswith("edited_") if kind else "edit_date" in message,
            automatic=bool(message.get("is_automatic_forward") or message.get("is_from_offline")),
            thread=_topic(message),
            mentioned=self._mentioned(message),
            direct=chat.get("type") == "private" if "type" in chat else None,
            subscope=message.text("business_connection_id")
            or ("guest" if kind == "guest_message" or "guest_query_id" in message else None),
        )

    def _mentioned(self, message: Fields) -> bool | None:
        # In a topic, every message "replies" to the one that opened it.
        original = message["reply_to_message"]
        if original["from"].text("id") == self.receiver and "forum_topic_created" not in original:
            return True
        answer: bool | None = False
        for text, entities in (("text", "entities"), ("caption", "caption_entities")):
            for entity in message.each(entities):
                kind = entity.get("type")
                if kind == "text_mention" and entity["user"].text("id") == self.receiver:
                    return True
                if kind in ("mention", "bot_command"):
                    _, at, username = _covered(message.text(text) or "", entity).partition("@")
                    if at and self._handle is None:
                        answer = None
                    elif at + username.lower() == self._handle:
                        return True
        return answer


def _topic(message: Fields) -> str | None:
    # An ordinary chain of replies has a message_thread_id too.
    topic = message.text("message_thread_id") if message.get("is_topic_message") else None
    return topic or message["direct_messages_topic"].text("topic_id")


def _covered(text: str, entity: Fields) -> str:
    """The text of an entity, whose offsets count UTF-16 units."""
    offset, length = entity.get("offset"), entity.get("length")
    if not (isinstance(offset, int) and isinstance(length, int)):
        return ""
    units = text.encode("utf-16-le", "surrogatepass")
    return units[2 * offset : 2 * (offset + length)].decode("utf-16-le", "replace")
