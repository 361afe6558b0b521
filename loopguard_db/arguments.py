"""Validates the arguments of the guard's calls, which come from command lines and chat commands."""

import getpass
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from .core.events import Id, Name, describe_faults
from .core.policy import MAX_AMOUNT
from .core.text import folded
from .core.times import LONGEST, MILLISECOND
from .errors import ConfigError

Count = Annotated[int, Field(ge=1, lt=2**63)]
# Strict, since a bare 7 would be read as seconds by us and as days by its writer.
Span = Annotated[timedelta, Field(ge=timedelta(0), le=LONGEST, strict=True)]
OnError = Literal["raise", "allow", "refuse", "fallback"]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


A = TypeVar("A", bound=Arguments)


def checked(kind: type[A], **given: object) -> A:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        message = describe_faults(error)
    raise ConfigError(message)


class Options(Arguments):
    migrate: bool | None
    timeout: Annotated[float, Field(gt=0, le=86400)]
    on_error: OnError
    retention: Span
    clock: Callable[[], datetime] | None


class Where(Arguments):
    channel: Annotated[Id, AfterValidator(folded)] | None = None
    scope: Id | None = None
    conversation: Id | None = None
    bot: Id | None = None
    since: AwareDatetime | None = None


class Report(Where):
    limit: Count | None


class Activity(Where):
    periods: Count


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return "unknown"


class Signed(Arguments):
    by: Annotated[Name, BeforeValidator(lambda name: name or _user_name())]
    note: Id | None


class Release(Signed):
    ids: list[Count]


def _trimmed(name: str) -> str:
    if not name.strip():
        raise ValueError("it is blank")
    return name.strip()


Typed = Annotated[Name, AfterValidator(_trimmed)]
"""An id that an operator typed or pasted, perhaps with spaces round it."""


class Hold(Signed):
    channel: Annotated[Typed, AfterValidator(folded)]
    conversation: Typed
    scope: Typed | None
    pair: tuple[Typed, Typed] | None
    bot: Typed | None
    duration: Annotated[Span, Field(ge=MILLISECOND)] | None


class Prune(Arguments):
    history_older_than: Span | None


def _number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(f"it should be a number, not {type(value).__name__}")
    return value


class Amount(Arguments):
    amount: Annotated[Decimal, BeforeValidator(_number), Field(ge=0, le=MAX_AMOUNT)]
