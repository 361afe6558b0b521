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

    A bad field raises a `ValueError` that names it.
    """

    channel: Name
    """The platform, such as "discord". It is trimmed and put in lower case."""
    conversation: Id | None
    sender: Id | None
    receiver: Id | None
    author: Author
    account: Id = "default"
    scope: Id | None = None
    """Events share a budget only within one scope. By default, the account in lower case."""
    thread: Id | None = None
    """The thread or topic within the conversation, or None outside one. Only streaks use it."""
    message_id: Id | None = None
    edit: bool = False
    sent_at: pydantic.AwareDatetime | None = None
    mentioned: bool | None = None
    direct: bool | None = None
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
    """Why a verdict is what it is."""

    # Allowed.
    WITHIN_BUDGET = "within_budget"
    HUMAN = "human"
    DISABLED = "disabled"
    EXEMPT = "exempt"
    UNIDENTIFIED = "unidentified"
    # Refused, but not suppressed.
    OWN_MESSAGE = "own_message"
    BOTS_NOT_ALLOWED = "bots_not_allowed"
    NOT_MENTIONED = "not_mentioned"
    REPEAT = "repeat"
    # Suppressed.
    PAIR_BUDGET = "pair_budget"
    UNATTENDED_BUDGET = "unattended_budget"
    STREAK = "streak"
    CEILING = "ceiling"
    HELD = "held"
    # Allowed or refused, as `on_error` says.
    STORE_UNAVAILABLE = "store_unavailable"


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The answer to a check. It is true when the message should be answered."""

    allowed: bool
    suppressed: bool = False
    """A cooldown or a hold refused it."""
    reason: Reason
    until: datetime | None = None
    """When the suppression ends; None if there is none, or for a hold without an end."""
    tripped: bool = False
    """This very call started the cooldown: true once across all processes."""
    duplicate: bool = False
    """This message was judged before."""
    remaining: int | None = None
    """Events left in whichever budget has the fewest; None where nothing was counted."""
    new_incident: bool = False
    """It tripped a ceiling, or is its conversation's first trip for an hour: the time to alert."""
    observed: bool = False
    """It is allowed only because of `observeOnly`, and `reason` says what would have refused it."""

    def __bool__(self) -> bool:
        return self.allowed
