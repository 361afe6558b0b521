"""Answers a stream of JSON Lines in order, judging together the lines that arrive together."""

import asyncio
import codecs
import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import lru_cache, partial
from io import BufferedReader, IncrementalNewlineDecoder
from itertools import chain

from pydantic import TypeAdapter, ValidationError

from ..background import background
from ..channels import Channel, Fields
from ..core.events import Event, Verdict, describe_faults
from ..errors import PayloadError, StoreUnavailable
from ..guard import LoopGuard
from .output import iso

MAX_LINE = 2**20
_CHUNK = 2**16

Parse = Callable[[str], list[Event]]

_UNDECODED = re.compile("[\udc80-\udcff]")
_EVENT = TypeAdapter(Event)
_VERDICT_FIELDS = [field.name for field in fields(Verdict)]


def parse_event(line: str) -> list[Event]:
    try:
        return [_EVENT.validate_json(line)]
    except ValidationError as error:
        raise PayloadError(describe_faults(error)) from None


def payload_parser(adapter: Channel, room_id: str | None) -> Parse:
    if room_id is None:
        return adapter.events
    return lambda line: adapter.events({"room_id": room_id, **Fields.parse(line, "payload").raw})


def answer_all(
    guard: LoopGuard, parse: Parse, file: BufferedReader, progress: Callable[[int], None]
) -> int:
    """Answer every line that is not blank, and give the number that got an error."""
    bad = lines_read = 0
    background.run(guard.__aenter__())
    try:
        for lines in _arrivals(file, progress):
            bad += background.run(_answer(guard, parse, lines, lines_read + 1))
            lines_read += len(lines)
    finally:
        background.run(guard.close())
    return bad


def _arrivals(file: BufferedReader, progress: Callable[[int], None]) -> Iterator[list[str]]:
    """The whole lines that can be read without waiting for more."""

    chunks = iter(partial(file.read1, _CHUNK), b"")
    first = next(chunks, b"")
    # Undecodable bytes become lone surrogates, which only their own line is refused for.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))("surrogateescape")
    decode = IncrementalNewlineDecoder(decoder, translate=True).decode
    rest, done = "", 0
    for chunk in chain([first], chunks, [b""]):
        try:
            *lines, rest = (rest + decode(chunk, final=not chunk)).split("\n")
        except UnicodeError:
            raise PayloadError("The input is not text. Save it as UTF-8.") from None
        rest = rest[: MAX_LINE + 1]  # Enough to refuse it by.
        if lines:
            yield lines
        progress(done := done + len(chunk))
    if rest:
        yield [rest]


async def _answer(guard: LoopGuard, parse: Parse, lines: list[str], first: int) -> int:
    # Tasks start in the order that they are made, so the events are judged in that order too.
    answers = [
        (number, asyncio.create_task(_judge(guard, parse, line)))
        for number, line in enumerate(lines, first)
        if line.strip()
    ]
    bad = 0
    ready: list[str] = []
    try:
        for number, answer in answers:
            if ready and not answer.done():
                _write(ready)
            try:
                ready.append(await answer)
            except (PayloadError, StoreUnavailable) as error:
                bad += 1
                ready.append(json.dumps({"line": number, "error": str(error)}))
        _write(ready)
    except BaseException:
        for _, answer in answers:
            answer.cancel()
        await asyncio.gather(*(answer for _, answer in answers), return_exceptions=True)
        raise
    return bad


async def _judge(guard: LoopGuard, parse: Parse, line: str) -> str:
    if len(line) > MAX_LINE:
        raise PayloadError(f"A line is limited to {MAX_LINE:,} characters.")
    if not line.isascii() and _UNDECODED.search(line):
        raise PayloadError("This line is not UTF-8. Save the input as UTF-8.")
    events = parse(line.removeprefix("\ufeff"))  # Files joined end to end each bring their mark.
    if len(events) == 1:
        return _as_json(await guard.check(events[0]))
    verdicts = await asyncio.gather(*map(guard.check, events))
    return f"[{', '.join(map(_as_json, verdicts))}]" if verdicts else "null"


@lru_cache(maxsize=1024)
def _as_json(verdict: Verdict) -> str:
    return json.dumps({name: getattr(verdict, name) for name in _VERDICT_FIELDS}, default=iso)


def _write(lines: list[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()
    lines.clear()
