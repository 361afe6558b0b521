"""What goes into a check, and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import pydantic
from pydantic_core import core_schema

from .senders import Author
from .text import folded, printable

MAX_ID_LENGTH = 512


def _id_schema(min_length: int = 0) -> pydantic.GetPydanticSchema:
    # A float is refused, not coerced: it has already lost the digits that made the id unique.
    text = core_schema.str_schema(
        strict=True, min_length=min_length, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$"
    )
    digits = core_schema.no_info_after_validator_function(str, core_schema.int_schema(strict=True))
    schema = core_schema.union_schema(
        [text, core_schema.chain_schema([digits, text])],
        mode="left_to_right",
        custom_error_type="id",
        custom_error_message=(
            f"Input should be an integer or a string of {min_length} to {MAX_ID_LENGTH} "
            "characters, with no NUL or lone surrogate"
        ),
    )
    return pydantic.GetPydanticSchema(lambda _type, _handler: schema)


Id = Annotated[str, _id_schema()]
Name = Annotated[str, _id_schema(min_length=1)]


@pydantic.dataclasses.dataclass(
    frozen=True,
    slots=True,
    kw_only=True,
    config=pydantic.ConfigDict(extra="forbid", hide_input_in_errors=True),
)
class Event:
    """One message as one of our bots receives it. It holds ids and times, never text.

    Ids are compared exactly, and an int stands for its decimal string. A bot's message with no
    conversation, sender or receiver belongs to no budget, so it is allowed as `unidentified`.

    Raises:
        ValueError: A field is unknown, missing or of the wrong kind. It names the field, and does
            not quote the value, which might be message text.
    """

    channel: Name
    """The platform, such as "discord". It is trimmed and put in lower case."""
    conversation: Id | None
    """The room, group or direct chat."""
    sender: Id | None
    """Who wrote the message."""
    receiver: Id | None
    """Our bot, which is about to answer."""
    author: Author
    """What the sender is. There is no default, since a bot taken for a person is never stopped."""
    account: Id = "default"
    """The config's name for our bot. It selects the settings."""
    scope: Id | None = None
    """Whose budgets the event spends. By default the account in lower case, so each has its own."""
    thread: Id | None = None
    """The thread or topic within the conversation, or None outside one. Only streaks use it."""
    message_id: Id | None = None
    """The platform's id of the message. Without it, each delivery counts as a new message."""
    edit: bool = False
    """This is an edit of the message `message_id`."""
    sent_at: pydantic.AwareDatetime | None = None
    """When it was written. Without it, a backlog that arrives at once looks like a loop."""
    mentioned: bool | None = None
    """The message mentions the receiver. This or `direct` makes it one that addresses us."""
    direct: bool | None = None
    """The conversation is one-to-one."""
    aliases: tuple[Id, ...] = ()
    """Other names under which the config may list this conversation."""

    def __post_init__(self) -> None:
        if (channel := folded(self.channel)) != self.channel:
            if not channel:
                raise ValueError("channel: Input should not be blank")
            object.__setattr__(self, "channel", channel)
        if self.scope is None:
            object.__setattr__(self, "scope", folded(self.account))
        if self.message_id is not None and not self.message_id.strip():
            object.__setattr__(self, "message_id", None)
        if self.thread is not None and not self.thread.strip():
            object.__setattr__(self, "thread", None)


def describe_faults(error: pydantic.ValidationError) -> str:
    """Name each bad field and what is wrong with it, on one line and without its value."""
    faults = (
        (f"{'.'.join(map(str, fault['loc']))}: " if fault["loc"] else "")
        + ("No such field" if fault["type"] == "unexpected_keyword_argument" else fault["msg"])
        for fault in error.errors()
    )
    return printable("; ".join(faults))


class Reason(StrEnum):
    """Why a verdict is what it is. Each equals its string, so `reason == "streak"` works."""

    # Allowed.
    WITHIN_BUDGET = "within_budget"
    """Every budget had room for it."""
    HUMAN = "human"
    """A person wrote it."""
    DISABLED = "disabled"
    """The config has `enabled: false` here."""
    EXEMPT = "exempt"
    """The sender is in `exemptSenders`."""
    UNIDENTIFIED = "unidentified"
    """An id is missing, so no budget can count it."""

    # Refused, but not suppressed.
    OWN_MESSAGE = "own_message"
    """Our own bot wrote it."""
    BOTS_NOT_ALLOWED = "bots_not_allowed"
    """The config has `allowBots: false` here."""
    NOT_MENTIONED = "not_mentioned"
    """The config has `allowBots: "mentions"` here, and the message does not address us."""
    REPEAT = "repeat"
    """It was judged before, and is not to be answered again."""

    # Suppressed.
    PAIR_BUDGET = "pair_budget"
    """These two bots wrote to each other too fast."""
    UNATTENDED_BUDGET = "unattended_budget"
    """Our bot was given too many messages in the conversation since a person last spoke."""
    STREAK = "streak"
    """Our bot was given too many in a row in the thread, with no person and no gap."""
    CEILING = "ceiling"
    """Our bot has spent too much on bots, over all its conversations."""
    HELD = "held"
    """An operator has placed a hold."""

    # Allowed or refused, as `on_error` says.
    STORE_UNAVAILABLE = "store_unavailable"
    """The database failed or timed out, so the message was not judged."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The answer to a check. It is true when the message should be answered."""

    allowed: bool
    """Answer this message."""
    suppressed: bool = False
    """A cooldown or a hold refused it."""
    reason: Reason
    """The step or the budget that settled it."""
    until: datetime | None = None
    """When the suppression ends; None if there is none, or for a hold without an end."""
    tripped: bool = False
    """This very call started the cooldown: true once across all processes."""
    duplicate: bool = False
    """This message was judged before."""
    remaining: int | None = None
    """Events left in whichever budget has the fewest, limits on cost aside.

    It is None unless this message was counted.
    """
    new_incident: bool = False
    """It tripped a ceiling, or is its conversation's first trip for an hour: the time to alert."""
    observed: bool = False
    """It is allowed only because of `observeOnly`, and `reason` says what would have refused it."""

    def __bool__(self) -> bool:
        return self.allowed
