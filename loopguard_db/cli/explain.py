"""`explain`: the settings in force for an account in a conversation, and where each was set."""

import json
from dataclasses import asdict
from typing import Any

import click

from ..core.policy import CostLimit, Limit
from . import options, output

_COLUMNS = ("setting", "value", "file", "path")
_ASSUMES = (
    "That is for one bot writing to one of yours in one thread, with no person there, restarted "
    "the moment that each cooldown ends. It takes the worst steady pace: flat out, or just slow "
    "enough to escape a limit. A loop that pauses between bursts, or moves to new threads, can "
    "get more. A ceiling caps those too."
)


@click.command()
@click.argument("channel")
@click.option("--account", default="default", help="The receiving account.")
@click.option("--conversation", "--room", metavar="ID", help="The room, channel or thread.")
@click.option("--alias", "aliases", multiple=True, help="Another name of it. May be repeated.")
@options.formats
@options.config
def explain(config: str | None, form: str | None, **where: Any) -> None:
    """Show the settings in force, where each comes from, and the most that they admit in a day."""
    from pydantic.alias_generators import to_camel

    from ..config import Config
    from ..core import forecast

    loaded = Config.load(config or {})
    settings, policy = loaded.explain(**where), loaded.policy(**where)
    most, warning = forecast.most_in_a_day(policy), forecast.refill_warning(policy)
    assumes = _ASSUMES
    if any(isinstance(limit, CostLimit) for limit in policy.ceiling):
        assumes += " It leaves out the ceiling on cost, which may stop the loop sooner."
    if form:
        rows = [(to_camel(s.name), _as_json(s.value), s.file, s.path) for s in settings]
        outlook = {"mostPerDay": most, "mostPerDayAssumes": assumes, "warning": warning}
        rows += [(name, value, None, None) for name, value in outlook.items()]
        output.data(form, _COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in rows))
        return

    for s in settings:
        line = f"{to_camel(s.name)} = {_in_words(s.value)}"
        if s.path:
            output.say(f"{line:<28} from {s.file}:")
            output.say(f"    {s.path}")
        else:
            output.say(f"{line:<28} built-in")
    click.echo()
    if most is None:
        cause = "observeOnly is on" if policy.enabled else "enabled is false"
        click.echo(f"Nothing limits what a loop is admitted in a day, since {cause}.")
    else:
        click.echo(f"A two-bot loop is admitted at most {output.count(most, 'message')} in a day.")
        click.echo(click.wrap_text(assumes))
    if warning:
        click.echo(f"\n{click.wrap_text(f'Warning: {warning}')}")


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
