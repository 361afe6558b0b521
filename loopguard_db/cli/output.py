"""Prints tables, JSON, CSV, charts and progress. In every one, an id stays mere text."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from math import ceil

import click

from ..core.text import printable

_BARS = " ▁▂▃▄▅▆▇█"
_FORMULA_STARTS = ("=", "+", "-", "@")


def clock_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def data(form: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    if form == "json":
        lines = ",".join(f"\n  {json.dumps(row, default=iso)}" for row in rows)
        click.echo(f"[{lines}\n]" if lines else "[]")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return iso(value)
    if isinstance(value, list | bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def table(headers: Sequence[str], rows: Sequence[Sequence[int | Sequence[str]]]) -> None:
    """A cell is a number, or its lines. What is too long is folded, since a cut id is useless."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: int | Sequence[str]) -> Text:
        return Text(f"{value:,}" if isinstance(value, int) else "\n".join(map(printable, value)))

    grid = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), leading=1
    )
    for header, example in zip(headers, rows[0], strict=True):
        if isinstance(example, int):
            grid.add_column(header, justify="right", no_wrap=True)
        else:
            grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*map(cell, row))
    Console().print(grid)


def chart(first: datetime, last: datetime, series: Mapping[str, Sequence[int]]) -> None:
    """One sparkline for each series, over the same stretch of time."""
    click.echo()
    for label, values in series.items():
        peak = max(values)
        bars = "".join(_BARS[ceil(value * 8 / (peak or 1))] for value in values)
        click.echo(f"{label:<9}│{bars}│ {sum(values):,} in all")
    click.echo(f"{'':<10}{clock_time(first)} to {clock_time(last)} UTC")


@contextmanager
def progress(
    label: str, total: int | None = None, *, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Give a function that shows how much is done, where standard error is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    amount = "{task.percentage:.0f}%" if total else "{task.completed:,}"
    with Progress(
        label,
        BarColumn(),
        amount,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
