"""Discord: gateway frames and bare messages."""

from collections.abc import Iterable, Iterator
from typing import Unpack

from ..errors import ConfigError
from .base import Channel, Message, Options, author_of
from .fields import Fields

# Plain messages, replies and answers to commands. The rest are notices: pins, joins, threads.
_WRITTEN = (0, 19, 20, 23)
_DM_CHANNEL = 1
_EPHEMERAL = 64
_PLURALKIT = "466378653216014359"  # It relays people's messages through webhooks.


class Discord(Channel):
    """A thread is a conversation of its own. Pass its parent in `aliases` to share settings.

    Each server gives our bot a role with its name, which people and bots often mention in its
    place. Those in `role_ids` count as mentions of us.
    """

    name = "discord"

    def __init__(
        self,
        *,
        user_id: str | int,
        application_id: str | int | None = None,
        role_ids: Iterable[str | int] = (),
        **options: Unpack[Options],
    ) -> None:
        super().__init__(user_id, **options)
        self._application_id = str(application_id or user_id)
        if isinstance(role_ids, str | int):
            raise ConfigError("role_ids must be a list of role ids, not one id.")
        self._role_ids = {str(role) for role in role_ids}

    def read(self, payload: Fields) -> Iterator[Message]:
        framed = "op" in payload or "t" in payload
        if framed:
            kind = payload.get("t")
            if kind not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
                return
            message, edit = payload.object("d"), kind == "MESSAGE_UPDATE"
            if edit and "author" not in message:
                return  # Only an embed changed.
        elif "author" in payload or "content" in payload:
            message, edit = payload, "edited_timestamp" in payload
        else:
            return
        if message.get("type", 0) not in _WRITTEN:
            return

        author = message["author"]
        sender = author.need("id")
        webhook = "webhook_id" in message
        application = message.text("application_id")
        yield Message(
            conversation=message.need("channel_id"),
            sender=sender,
            author=author_of(
                ours=sender == self.receiver or application == self._application_id,
                bot=application != _PLURALKIT if webhook else author.get("bot"),
            ),
            other_ids=(application,),
            message_id=message.need("id"),
            sent_at=message.time("timestamp"),
            edit=edit,
            mentioned=self._mentioned(message),
            direct=_direct(message, framed),
        )

    def _mentioned(self, message: Fields) -> bool | None:
        roles = message.get("mention_roles")
        if isinstance(roles, list) and any(str(role) in self._role_ids for role in roles):
            return True
        if "mentions" not in message:
            return None
        return any(user.text("id") == self.receiver for user in message.each("mentions"))


def _direct(message: Fields, framed: bool) -> bool | None:
    if "channel_type" in message:
        return bool(message.get("channel_type") == _DM_CHANNEL)
    if "guild_id" in message:
        return False
    # REST results and ephemeral messages omit the guild even where there is one.
    flags = message.get("flags")
    return True if framed and not (isinstance(flags, int) and flags & _EPHEMERAL) else None
