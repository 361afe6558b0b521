"""Answers a stream of JSON Lines in order, judging together the lines that arrive together.

One thread reads lines and submits them, while the main one writes the answers. So a slow reader of
the answers only makes the input wait, and never eats into a check's timeout.
"""

import json
import os
import queue
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import lru_cache, partial

import click

from .. import runtime
from ..core.events import Verdict
from ..core.requests import Check
from ..engine import Engine
from ..engine.queue import MAX_BATCH
from ..engine.waiters import ThreadWaiter
from ..errors import ConfigError, PayloadError, StoreUnavailable
from .lines import Line, Parse, refuse_unreadable
from .output import iso

Reply = Callable[[], str]
"""Waits for a line's answer, and gives it as JSON."""
Submitted = tuple[int, Reply, ThreadWaiter | None]
"""A line's number, its reply, and what that will wait for, if anything."""

_BATCHES_AHEAD = 2
_VERDICT_FIELDS = [field.name for field in fields(Verdict)]
_LINE_FAULTS = (PayloadError, StoreUnavailable)


def answer_all(engine: Engine, parse: Parse, arrivals: Iterable[list[str]]) -> int:
    """Answer every line that is not blank, and give the number that got an error."""
    engine.connected(engine.connect(ThreadWaiter()).wait())
    submitted: queue.Queue[list[Submitted] | None] = queue.Queue(_BATCHES_AHEAD)

    def read() -> None:
        number = 0
        try:
            for lines in arrivals:
                for start in range(0, len(lines), MAX_BATCH):
                    some = enumerate(lines[start : start + MAX_BATCH], number + start + 1)
                    submitted.put([_submit(engine, parse, n, ln) for n, ln in some if ln.strip()])
                number += len(lines)
        finally:
            submitted.put(None)

    reader = runtime.in_thread(read)
    try:
        bad = sum(_answer(batch) for batch in iter(submitted.get, None))
    finally:
        engine.close()
    reader.result()
    return bad


def _submit(engine: Engine, parse: Parse, number: int, text: str) -> Submitted:
    try:
        refuse_unreadable(text)
        line = parse(text.removeprefix("\ufeff"))  # Files joined end to end each bring their mark.
        return number, *_start(engine, line)
    except _LINE_FAULTS as error:
        return number, partial(_raise, error), None


def _start(engine: Engine, line: Line) -> tuple[Reply, ThreadWaiter | None]:
    if line.charges:
        try:
            charge = engine.screen_charge(line.events[0], line.amount)
        except ConfigError as error:
            raise PayloadError(f"charge {error}") from None
        if charge is None:
            return partial(json.dumps, {"charged": False}), None
        waiter = engine.submit(charge, ThreadWaiter())
        return lambda: json.dumps({"charged": engine.charged(waiter.wait())}), waiter
    started = [_start_check(engine, engine.screen(event)) for event in line.events]
    if len(started) == 1:
        return started[0]
    if not started:
        return partial(json.dumps, None), None
    return lambda: f"[{', '.join(reply() for reply, _ in started)}]", started[-1][1]


def _start_check(engine: Engine, check: Verdict | Check) -> tuple[Reply, ThreadWaiter | None]:
    if isinstance(check, Verdict):
        return partial(_as_json, check), None
    waiter = engine.submit(check, ThreadWaiter())
    return lambda: _as_json(engine.verdict(check, waiter.wait())), waiter


def _raise(error: Exception) -> str:
    raise error


def _answer(batch: list[Submitted]) -> int:
    bad = 0
    ready: list[str] = []
    for number, reply, waiter in batch:
        if ready and waiter and not waiter.done():
            _write(ready)
        try:
            ready.append(reply())
        except _LINE_FAULTS as error:
            bad += 1
            ready.append(json.dumps({"line": number, "error": str(error)}))
    _write(ready)
    return bad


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
