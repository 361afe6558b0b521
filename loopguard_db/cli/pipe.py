"""Answers a stream of JSON Lines in order, judging together the lines that arrive together.

One thread reads lines and submits them, while the main one writes the answers. So a slow reader of
the answers only makes the input wait, and never eats into a check's timeout.
"""

import json
import os
import queue
import sys
from collections.abc import Iterable
from dataclasses import fields
from functools import lru_cache

import click
from msgspec import Struct

from .. import runtime
from ..core.events import Event, Verdict
from ..core.requests import Charge, Check
from ..engine import Engine
from ..engine.queue import batch_size
from ..engine.waiters import ThreadWaiter
from ..errors import ConfigError, PayloadError, StoreUnavailable
from .lines import Parse, refuse_unreadable
from .output import iso


class _Submitted(Struct, gc=False):
    request: Check | Charge
    waiter: ThreadWaiter


_Started = _Submitted | str | PayloadError | list["_Started"]
"""A line under way. It is text if the answer is known, and a list if it has several events."""

_BATCHES_AHEAD = 1
_VERDICT_FIELDS = [field.name for field in fields(Verdict)]


def answer_all(engine: Engine, parse: Parse, arrivals: Iterable[list[str]]) -> int:
    """Answer every line that is not blank, and give the number that got an error."""
    engine.connected(engine.connect(ThreadWaiter()).wait())
    started: queue.Queue[dict[int, _Started] | None] = queue.Queue(_BATCHES_AHEAD)

    def read() -> None:
        number, size = 0, batch_size(engine.settings.timeout)
        try:
            for lines in arrivals:
                for first in range(0, len(lines), size):
                    some = enumerate(lines[first : first + size], number + first + 1)
                    started.put({n: _start(engine, parse, ln) for n, ln in some if ln.strip()})
                number += len(lines)
        finally:
            started.put(None)

    reader = runtime.in_thread(read)
    try:
        bad = sum(_answer(engine, lines) for lines in iter(started.get, None))
    finally:
        engine.close()
    reader.result()
    return bad


def _start(engine: Engine, parse: Parse, text: str) -> _Started:
    try:
        refuse_unreadable(text)
        line = parse(text.removeprefix("\ufeff"))  # Files joined end to end each bring their mark.
        if line.charges:
            return _start_charge(engine, line.events[0], line.amount)
        if len(line.events) == 1:
            return _start_check(engine, line.events[0])
        return [_start_check(engine, event) for event in line.events] or json.dumps(None)
    except PayloadError as error:
        return error


def _start_check(engine: Engine, event: Event) -> _Started:
    check = engine.screen(event)
    if isinstance(check, Verdict):
        return _as_json(check)
    return _Submitted(check, engine.submit(check, ThreadWaiter()))


def _start_charge(engine: Engine, event: Event, amount: object) -> _Started:
    try:
        charge = engine.screen_charge(event, amount)
    except ConfigError as error:
        return PayloadError(f"charge {error}")
    if charge is None:
        return json.dumps({"charged": False})
    return _Submitted(charge, engine.submit(charge, ThreadWaiter()))


def _answer(engine: Engine, lines: dict[int, _Started]) -> int:
    """Write the answers to these lines, which are by number, and give how many were errors."""
    bad = 0
    ready: list[str] = []
    for number, line in lines.items():
        last = line[-1] if isinstance(line, list) else line
        if ready and isinstance(last, _Submitted) and not last.waiter.done():
            _write(ready)
        try:
            ready.append(_finish(engine, line))
        except (PayloadError, StoreUnavailable) as error:
            bad += 1
            ready.append(json.dumps({"line": number, "error": str(error)}))
    _write(ready)
    return bad


def _finish(engine: Engine, line: _Started) -> str:
    """Wait for a line's answer, and give it as JSON."""
    if isinstance(line, _Submitted):
        if isinstance(line.request, Check):
            return _as_json(engine.verdict(line.request, line.waiter.wait()))
        return json.dumps({"charged": engine.charged(line.waiter.wait())})
    if isinstance(line, list):
        return f"[{', '.join(_finish(engine, each) for each in line)}]"
    if isinstance(line, PayloadError):
        raise line
    return line


@lru_cache(maxsize=1024)
def _as_json(verdict: Verdict) -> str:
    return json.dumps({name: getattr(verdict, name) for name in _VERDICT_FIELDS}, default=iso)


def _write(lines: list[str]) -> None:
    try:
        sys.stdout.write("".join(f"{line}\n" for line in lines))
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try to flush the same lines again as it exits, and complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(f"Cannot write the answers: {error.strerror}.") from None
    lines.clear()
