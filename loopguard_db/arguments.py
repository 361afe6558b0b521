"""Validates the arguments of the guard's calls, which come from command lines and chat commands."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from .errors import ConfigError
from .events import Id, Name, describe_faults
from .times import LONGEST, MILLISECOND

Count = Annotated[int, Field(ge=1, lt=2**63)]
Span = Annotated[timedelta, Field(ge=timedelta(0), le=LONGEST)]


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
    on_error: Literal["raise", "allow", "refuse"]
    retention: Span
    clock: Callable[[], datetime] | None


class Report(Arguments):
    channel: Id | None = None
    scope: Id | None = None
    conversation: Id | None = None
    bot: Id | None = None
    since: AwareDatetime | None = None
    limit: Count | None = None


class Signed(Arguments):
    by: Name
    note: Id | None


class Release(Signed):
    id: Count


class Hold(Signed):
    channel: Name
    conversation: Name
    scope: Name | None
    pair: tuple[Name, Name] | None
    duration: Annotated[timedelta, Field(ge=MILLISECOND, le=LONGEST)] | None


class Prune(Arguments):
    history_older_than: Span | None
