"""Prints tables, JSON, CSV, charts and progress. In every one, an id stays mere text."""

import csv
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest
from math import ceil
from typing import Protocol

import click

from ..core.text import printable

_BARS = " ▁▂▃▄▅▆▇█"
_FORMULA_STARTS = ("=", "+", "-", "@")

Cell = int | Decimal | Sequence[str]
"""In a table, a number or some lines of text."""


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
        lines = ",".join(f"\n  {json.dumps(row, default=_for_json)}" for row in rows)
        click.echo(f"[{lines}\n]" if lines else "[]")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _for_json(value: datetime | Decimal) -> object:
    if isinstance(value, datetime):
        return iso(value)
    return int(value) if value == int(value) else float(value)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return iso(value)
    if isinstance(value, list | bool):
        return json.dumps(value, default=_for_json)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def table(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Print rows in columns or, if the terminal is too narrow for that, each as a block of its own.

    No line of a cell is ever folded or cut, since it may be an id that someone has to copy.
    """
    from rich.cells import cell_len

    width = shutil.get_terminal_size().columns
    cells = [[_lines(value) for value in row] for row in rows]
    numeric = [isinstance(value, int | Decimal) for value in rows[0]]
    lines = list(_in_columns(headers, cells, numeric))
    if max(map(cell_len, lines)) > width:
        lines = list(_in_blocks(headers, cells, width))
    click.echo("\n".join(lines))


def _lines(value: Cell) -> list[str]:
    if isinstance(value, Decimal):
        return [f"{value.normalize():,f}"]
    return [f"{value:,}"] if isinstance(value, int) else [printable(line) for line in value]


def _in_columns(
    headers: Sequence[str], rows: list[list[list[str]]], numeric: list[bool]
) -> Iterator[str]:
    from rich.cells import cell_len

    widths = [
        max(cell_len(line) for cell in ([header], *column) for line in cell)
        for header, *column in zip(headers, *rows, strict=True)
    ]

    def across(texts: Iterable[str]) -> str:
        padded = []
        for text, width, to_right in zip(texts, widths, numeric, strict=True):
            padding = " " * (width - cell_len(text))
            padded.append(padding + text if to_right else text + padding)
        return "  ".join(padded).rstrip()

    yield across(headers)
    yield across("─" * width for width in widths)
    for n, row in enumerate(rows):
        if n:
            yield ""
        yield from map(across, zip_longest(*row, fillvalue=""))


def _in_blocks(headers: Sequence[str], rows: list[list[list[str]]], width: int) -> Iterator[str]:
    from rich.cells import cell_len

    indent = max(map(len, headers)) + 2
    for n, row in enumerate(rows):
        if n:
            yield ""
        for header, cell in zip(headers, row, strict=True):
            if all(indent + cell_len(line) <= width for line in cell):
                for label, line in zip_longest([header], cell, fillvalue=""):
                    yield f"{label:<{indent}}{line}".rstrip()
            else:
                yield header
                yield from (f"  {line}" for line in cell)


def chart(first: datetime, last: datetime, series: Mapping[str, Sequence[int]]) -> None:
    """One sparkline for each series, over the same stretch of time."""
    click.echo()
    for label, values in series.items():
        peak = max(values)
        bars = "".join(_BARS[ceil(value * 8 / (peak or 1))] for value in values)
        click.echo(f"{label:<9}│{bars}│ {sum(values):,} in all")
    click.echo(f"{'':<10}{clock_time(first)} to {clock_time(last)} UTC")


class ShowProgress(Protocol):
    def __call__(self, done: int, total: int | None = None, /) -> None:
        """Show how much is done and, if that was not known at the start, out of how much."""


@contextmanager
def progress(label: str, total: int | None = None, *, shown: bool = True) -> Iterator[ShowProgress]:
    """Give a function that shows how much is done, where standard error is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done, total=None: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    with Progress(
        label,
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done, total=None: bar.update(task, completed=done, total=total)
