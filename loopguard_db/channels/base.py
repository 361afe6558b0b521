"""What all adapters share: who wrote a message, which edits count, and building the event."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar, TypedDict

from pydantic import ValidationError

from ..core.events import Event, describe_faults
from ..core.senders import Author, Senders, listed_as, matches_everyone
from ..errors import ConfigError, PayloadError
from .fields import Fields, Payload


class Options(TypedDict, total=False):
    """What every adapter and every hook takes."""

    account: str
    scope: str | None
    bots: Iterable[str | int]
    """Senders that are bots, whatever the platform says. A `*` matches any run of characters."""
    humans: Iterable[str | int]
    """Senders that are people, whatever the platform says. A `*` works here too."""


@dataclass(slots=True, kw_only=True)
class Message:
    """What a platform says about one message."""

    conversation: str
    sender: str
    author: Author
    message_id: str | None
    """For an edit, the id of the original."""
    sent_at: datetime | None
    thread: str | None = None
    """The thread or topic that it is in. None for a post that merely could start one."""
    edit: bool = False
    automatic: bool = False
    """The platform sent it in a person's name, as it does an away message."""
    mentioned: bool | None = None
    direct: bool | None = None
    other_ids: tuple[str | None, ...] = ()
    """Further ids of the sender, under which `bots` and `humans` may list it."""
    subscope: str | None = None
    """Keeps apart conversations to which the platform gives the same id."""

    @property
    def written_now(self) -> bool:
        """Whether its sender is speaking now. A person's other messages are no event."""
        return not (self.edit or self.automatic)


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
        self.account, self._scope = own.account, own.scope
        bot_ids, human_ids = _sender_ids("bots", bots), _sender_ids("humans", humans)
        if both := bot_ids & human_ids:
            raise ConfigError(f"{min(both)!r} is in both bots and humans.")
        self._lists = (Senders(bot_ids), Senders(human_ids)) if bot_ids or human_ids else None

    @abstractmethod
    def read(self, payload: Fields) -> Iterable[Message]:
        """The messages in a payload: none for a system message or an unknown kind of event."""

    def events(self, payload: Payload, *, aliases: Iterable[str | int] = ()) -> list[Event]:
        """The events in a payload that may hold several. Raises `PayloadError`."""
        return [
            self.event_of(message, aliases)
            for message in self.messages(payload)
            if message.author != "human" or message.written_now
        ]

    def event(self, payload: Payload, *, aliases: Iterable[str | int] = ()) -> Event | None:
        """The event in a payload, or None where it is no message. Raises `PayloadError`."""
        events = self.events(payload, aliases=aliases)
        if len(events) > 1:
            raise PayloadError(
                f"This {self.name} payload is a batch of {len(events)} messages. "
                "Call events() and check each."
            )
        return events[0] if events else None

    def messages(self, payload: Payload, *, strict: bool = True) -> Iterator[Message]:
        """What `read` finds, with the authors that `bots` and `humans` give.

        If not `strict`, a field that is missing or mistyped is left blank.
        """
        for message in self.read(Fields.parse(payload, f"{self.name} payload", strict)):
            if self._lists and message.author != "self":
                listed = listed_as((message.sender, *message.other_ids), *self._lists)
                message = replace(message, author=listed or message.author)
            yield message

    def event_of(self, message: Message, aliases: Iterable[str | int] = ()) -> Event:
        """The event for one of `messages`. Raises `PayloadError` for an id that is unusable."""
        try:
            return Event(
                channel=self.name,
                account=self.account,
                scope=f"{self._scope}/{message.subscope}" if message.subscope else self._scope,
                conversation=message.conversation,
                sender=message.sender,
                receiver=self.receiver,
                author=message.author,
                thread=message.thread,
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


def _sender_ids(option: str, senders: Iterable[str | int]) -> frozenset[str]:
    if isinstance(senders, str | int):
        raise ConfigError(f"{option} must be a list of sender ids, not one id.")
    ids = frozenset(map(str, senders))
    if any(map(matches_everyone, ids)):
        raise ConfigError(
            f"{option} has a bare *, which would match every sender. "
            "Give part of the id, as in @bridge_*:example.org."
        )
    return ids
