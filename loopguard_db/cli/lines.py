"""Reads the input of `check`: bytes into lines, and each line into events."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from io import IncrementalNewlineDecoder
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import Struct
from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import from_json, to_json

from ..core.events import Event, describe_faults
from ..errors import PayloadError

if TYPE_CHECKING:
    from ..channels import Channel

MAX_LINE = 2**20

_UNDECODED = re.compile("[\udc80-\udcff]")
_EVENT = TypeAdapter(Event).validator
_SNAKE_CASE = {to_camel(field.name): field.name for field in fields(Event)}


class Line(Struct, gc=False):
    """The events to check or, if it `charges`, the one event to charge with an amount."""

    events: list[Event]
    charges: bool = False
    amount: object = None


Parse = Callable[[str], Line]


def arrivals(chunks: Iterator[bytes], progress: Callable[[int], None]) -> Iterator[list[str]]:
    """The whole lines that can be read without waiting for more."""
    first = next(chunks, b"")
    # Undecodable bytes become lone surrogates, which only their own line is refused for.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))("surrogateescape")
    decode = IncrementalNewlineDecoder(decoder, translate=True).decode
    rest, done, begun = "", 0, False
    for chunk in chain([first], chunks, [b""]):
        try:
            text = rest + decode(chunk, final=not chunk)
        except UnicodeError:
            raise PayloadError("The input is not text. Save it as UTF-8.") from None
        if not begun and text.lstrip().startswith("["):
            raise PayloadError(
                "The input is a JSON array, but check reads JSON Lines: one object on each line. "
                "`jq -c '.[]'` converts it."
            )
        begun = begun or bool(text.strip())
        *lines, rest = text.split("\n")
        rest = rest[: MAX_LINE + 1]  # Enough to refuse it by.
        if lines:
            yield lines
        progress(done := done + len(chunk))
    if rest:
        yield [rest]


def refuse_unreadable(line: str) -> None:
    if len(line) > MAX_LINE:
        raise PayloadError(f"A line is limited to {MAX_LINE:,} characters.")
    if not line.isascii() and _UNDECODED.search(line):
        raise PayloadError("This line is not UTF-8. Save the input as UTF-8.")


def parse_event(line: str) -> Line:
    """Read an event's fields, in snake_case or camelCase, and perhaps a `charge`."""
    try:
        return Line([_EVENT.validate_json(line)])
    except ValidationError as error:
        if not any(fault["type"] == "unexpected_keyword_argument" for fault in error.errors()):
            raise PayloadError(describe_faults(error)) from None

    given = {}
    for key, value in from_json(line).items():
        if (name := _SNAKE_CASE.get(key, key)) in given:
            raise PayloadError(f"{name}: It is given twice, also as {to_camel(name)}")
        given[name] = value
    charges, amount = "charge" in given, given.pop("charge", None)
    try:
        return Line([_EVENT.validate_json(to_json(given))], charges, amount)
    except ValidationError as error:
        raise PayloadError(describe_faults(error)) from None


def payload_parser(adapter: "Channel", room_id: str | None) -> Parse:
    from ..channels import Fields

    if room_id is None:
        return lambda line: Line(adapter.events(line))
    return lambda line: Line(
        adapter.events({"room_id": room_id, **Fields.parse(line, "payload").raw})
    )
