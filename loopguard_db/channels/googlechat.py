"""Google Chat: classic and add-on events, Pub/Sub wrappers, and Workspace Events."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any, Unpack

from pydantic.alias_generators import to_camel

from ..errors import ConfigError
from .base import Channel, Message, Options, author_of
from .fields import Fields

_MESSAGE_EVENT = "google.workspace.chat.message.v1."
_IS_EDIT = {"created": False, "batchCreated": False, "updated": True, "batchUpdated": True}

# Google's Python client writes these enums as numbers.
_HUMAN, _BOT = ("HUMAN", 1), ("BOT", 2)
_DIRECT_SPACE, _OLDER_DIRECT_SPACE = ("DIRECT_MESSAGE", 3), ("DM", 2)


class GoogleChat(Channel):
    """`user_id` is the app's numeric `users/…` name. A Workspace Events batch needs `events`."""

    name = "googlechat"

    def __init__(self, *, user_id: str | int, **options: Unpack[Options]) -> None:
        if user_id == "users/app":
            raise ConfigError("Events never say users/app. Give the app's numeric users/… name.")
        super().__init__(f"users/{user_id}" if str(user_id).isdecimal() else user_id, **options)

    def read(self, payload: Fields) -> Iterator[Message]:
        # `message` is Pub/Sub's own in a push, and the Chat message everywhere else.
        wrapper = payload["message"] if "data" in payload["message"] else payload
        edit = None
        if "data" in wrapper:
            if event_type := wrapper["attributes"].text("ce-type"):
                edit = _IS_EDIT.get(event_type.removeprefix(_MESSAGE_EVENT))
                if edit is None:
                    return
            payload = _unwrap(wrapper)

        chat = payload["chat"]
        if "appCommandPayload" in chat:
            yield self._command(chat, chat["appCommandPayload"])
            return
        if payload.get("type") == "APP_COMMAND":
            yield self._command(payload, payload)
            return

        if "chat" in payload:
            bodies = [chat["messagePayload"]] if "messagePayload" in chat else []
        elif "type" in payload:
            # A card click holds a message too: the one that the card is on.
            bodies = [payload] if payload.get("type") == "MESSAGE" else []
        elif "messages" in payload:
            bodies = list(payload.each("messages"))
        elif "message" in payload or edit is not None:
            bodies = [payload]
        else:
            if "/messages/" in (payload.text("name") or "") and "sender" in payload:
                yield self._message(payload, edit)
            return
        for body in bodies:
            yield self._message(body.object("message"), edit, body["space"])

    def _command(self, event: Fields, body: Fields) -> Message:
        """A command is a person speaking, though only a slash command comes with their message."""
        user, message = event["user"], body["message"]
        space = body["space"] if "space" in body else event["space"]
        if "sender" in message and user.get("name") in (None, message["sender"].get("name")):
            return self._message(message, False, space)
        return Message(
            conversation=space.text("name") or message["space"].need("name"),
            sender=user.need("name"),
            author=author_of(ours=False, bot=user.get("type") in _BOT),
            message_id=None,
            sent_at=event.time("eventTime"),
            thread=_thread(message),
            direct=_direct(space),
        )

    def _message(self, message: Fields, edit: bool | None, space: Fields | None = None) -> Message:
        if "type_" in message["sender"]:
            message = Fields(_with_wire_names(message.raw), message.path, message.strict)
        if space is None or not space.raw:
            space = message["space"]
        name, user = message.need("name"), message["sender"]
        sender = user.need("name")
        if user.get("type") not in (*_HUMAN, *_BOT):
            user.fault("type", "HUMAN or BOT")
        if edit is None:
            edit = message.get("lastUpdateTime") not in (None, message.get("createTime"))
        return Message(
            conversation=space.text("name") or name.partition("/messages/")[0],
            sender=sender,
            author=author_of(ours=sender == self.receiver, bot=user.get("type") in _BOT),
            message_id=name,
            sent_at=message.time("createTime"),
            thread=_thread(message),
            edit=edit,
            mentioned=any(
                annotation["userMention"]["user"].get("name") == self.receiver
                for annotation in message.each("annotations")
            ),
            direct=_direct(space),
        )


def _unwrap(wrapper: Fields) -> Fields:
    """A push carries base64, in either alphabet. A pull client has already decoded that."""
    data = wrapper.get("data")
    if isinstance(data, str):
        try:
            data = b64decode(data.replace("-", "+").replace("_", "/"))
        except ValueError:
            wrapper.fault("data", "base64")
    return Fields.parse(data, f"{wrapper.path}.data", wrapper.strict)


def _with_wire_names(value: Any, depth: int = 5) -> Any:
    """Undo `to_dict()` of Google's Python client, which writes `create_time` and `type_`."""
    if depth and isinstance(value, list):
        return [_with_wire_names(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {
            to_camel(str(key).removesuffix("_")): _with_wire_names(item, depth - 1)
            for key, item in value.items()
        }
    return value


def _thread(message: Fields) -> str | None:
    # Every top-level post has a thread name of its own.
    return message["thread"].text("name") if message.get("threadReply") else None


def _direct(space: Fields) -> bool | None:
    if space.get("singleUserBotDm"):
        return True
    if space.get("spaceType"):
        return space.get("spaceType") in _DIRECT_SPACE
    return space.get("type") in _OLDER_DIRECT_SPACE if space.get("type") else None
