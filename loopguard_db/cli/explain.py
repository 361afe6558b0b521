"""`explain`: the settings in force for an account in a conversation, and where each was set."""

import json
from dataclasses import asdict
from typing import Any

import click

from ..core.policy import CostLimit, Limit
from . import options, output


@click.command()
@click.argument("channel")
@click.option("--account", default="default", help="The receiving account.")
@click.option("--conversation", "--room", metavar="ID", help="The room, channel or thread.")
@click.option("--alias", "aliases", multiple=True, help="Another name of it. May be repeated.")
@options.formats
@options.config
def explain(config: str | None, form: str | None, **where: Any) -> None:
    """Show the settings in force, and where each comes from."""
    from pydantic.alias_generators import to_camel

    from ..config import Config

    settings = Config.load(config or {}).explain(**where)
    if form:
        rows = [
            {
                "setting": to_camel(s.name),
                "value": _as_json(s.value),
                "file": s.file,
                "path": s.path,
            }
            for s in settings
        ]
        output.data(form, list(rows[0]), rows)
        return
    for s in settings:
        line = f"{to_camel(s.name)} = {_in_words(s.value)}"
        if s.path:
            output.say(f"{line:<28} from {s.file}:")
            output.say(f"    {s.path}")
        else:
            output.say(f"{line:<28} built-in")


def _as_json(value: object) -> object:
    """A value as a config file would have it."""
    from pydantic.alias_generators import to_camel

    if isinstance(value, tuple):
        return [_as_json(limit) for limit in value] or False
    if isinstance(value, Limit | CostLimit):
        return {to_camel(name): part for name, part in asdict(value).items()}
    return sorted(value) if isinstance(value, frozenset) else value


def _in_words(value: object) -> str:
    if isinstance(value, tuple) and value:
        return ", ".join(map(_in_words, value))
    if isinstance(value, Limit):
        return f"{value.max_events_per_window} in {value.window_seconds} s"
    if isinstance(value, CostLimit):
        return f"a cost of {value.max_cost_per_window.normalize():f} in {value.window_seconds} s"
    return json.dumps(_as_json(value), ensure_ascii=False)
