"""What all adapters share: who wrote a message, which edits count, and building the event."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, TypedDict

from pydantic import ValidationError

from ..core.events import Author, Event, describe_faults
from ..errors import ConfigError, PayloadError
from .fields import Fields, Payload


class Options(TypedDict, total=False):
    """What every adapter and every hook takes."""

    account: str
    scope: str | None
    bots: Iterable[str | int]
    """Senders that are bots, whatever the platform says."""
    humans: Iterable[str | int]
    """Senders that are people, whatever the platform says."""


@dataclass(slots=True, kw_only=True)
class Message:
    """What a platform says about one message."""

    conversation: str
    sender: str
    author: Author
    message_id: str | None
    """For an edit, the id of the original."""
    sent_at: datetime | None
    edit: bool = False
    mentioned: bool | None = None
    direct: bool | None = None
    other_ids: tuple[str | None, ...] = ()
    """Further ids of the sender, under which `bots` and `humans` may list it."""
    subscope: str | None = None
    """Keeps apart conversations to which the platform gives the same id."""


class Channel(ABC):
    """Turns one platform's payloads into events, as received by one of our bots."""

    name: ClassVar[str]

    def __init__(
        self,
        receiver: str | int | None,
        *,
        account: str = "default",
        scope: str | None = None,
        bots: Iterable[str | int] = (),
        humans: Iterable[str | int] = (),
    ) -> None:
        try:
            own = Event(
                channel=self.name,
                account=account,
                scope=scope,
                receiver=receiver,  # type: ignore[arg-type]
                conversation=None,
                sender=None,
                author="self",
            )
        except ValidationError as error:
            raise ConfigError(f"{type(self).__name__}: {describe_faults(error)}") from None
        if not own.receiver:
            raise ConfigError(f"{type(self).__name__} needs the id of our own bot.")
        self.receiver = own.receiver
        self._account, self._scope = own.account, own.scope
        self._known: dict[str | None, Author] = {}
        self._learn("bots", bots, "bot")
        self._learn("humans", humans, "human")

    def _learn(self, option: str, senders: Iterable[str | int], author: Author) -> None:
        if isinstance(senders, str | int):
            raise ConfigError(f"{option} must be a list of sender ids, not one id.")
        for sender in map(str, senders):
            if self._known.setdefault(sender, author) != author:
                raise ConfigError(f"{sender!r} is in both bots and humans.")

    @abstractmethod
    def read(self, payload: Fields) -> Iterable[Message]:
        """The messages in a payload: none for a system message or an unknown kind of event."""

    def events(self, payload: Payload, *, aliases: Iterable[str | int] = ()) -> list[Event]:
        """The events in a payload that may hold several. Raises `PayloadError`."""
        messages = self.read(Fields.parse(payload, f"{self.name} payload"))
        return [event for message in messages if (event := self._event(message, aliases))]

    def event(self, payload: Payload, *, aliases: Iterable[str | int] = ()) -> Event | None:
        """The event in a payload, or None where it is no message. Raises `PayloadError`."""
        events = self.events(payload, aliases=aliases)
        if len(events) > 1:
            raise PayloadError(
                f"This {self.name} payload is a batch of {len(events)} messages. "
                "Call events() and check each."
            )
        return events[0] if events else None

    def _event(self, message: Message, aliases: Iterable[str | int]) -> Event | None:
        author = message.author
        if self._known and author != "self":
            listed = (self._known.get(id_) for id_ in (message.sender, *message.other_ids))
            author = next(filter(None, listed), author)
        if author == "human" and message.edit:
            return None  # It must not pass for a person speaking now.
        try:
            return Event(
                channel=self.name,
                account=self._account,
                scope=f"{self._scope}/{message.subscope}" if message.subscope else self._scope,
                conversation=message.conversation,
                sender=message.sender,
                receiver=self.receiver,
                author=author,
                message_id=message.message_id,
                edit=message.edit,
                sent_at=message.sent_at,
                mentioned=message.mentioned,
                direct=message.direct,
                aliases=aliases,  # type: ignore[arg-type]
            )
        except ValidationError as error:
            raise PayloadError(f"{self.name} payload: {describe_faults(error)}") from None


def author_of(*, ours: bool, bot: object) -> Author:
    return "self" if ours else "bot" if bot else "human"
