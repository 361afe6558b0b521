"""Reads the settings at one place in a config: a `botLoopProtection` block and `allowBots`."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from ..core.events import Name
from ..core.policy import MAX_AMOUNT, STANDARD_UNATTENDED, CostLimit, Limit
from ..core.senders import matches_everyone
from ..core.text import folded
from ..core.times import LONGEST
from .files import Node, fault

BLOCK = "botLoopProtection"
ALLOW_BOTS = "allowBots"
BLOCK_KEYS = {BLOCK, "bot_loop_protection"}
ALLOW_BOTS_KEYS = {ALLOW_BOTS, "allow_bots"}

MAX_EVENTS = 10**9
MAX_SECONDS = int(LONGEST.total_seconds())
MAX_LIMITS = 8


@dataclass(frozen=True, slots=True)
class Setting:
    """The value of one `Policy` field, and where it was set. Built-in values have no place."""

    name: str
    value: Any
    file: str | None = None
    path: str | None = None


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("not a number")
    return value


def _any_case(value: object) -> object:
    return folded(value) if isinstance(value, str) else value


def _switch(value: object) -> object:
    """Take true and false, quoted or not, but not the 0 and 1 that could be meant as counts."""
    return {"true": True, "false": False}.get(folded(str(value)))


def _whole(most: int) -> Any:
    return Annotated[int, BeforeValidator(_no_bool), Field(ge=1, le=most)]


_Switch = Annotated[bool, BeforeValidator(_switch)]
_Cost = Annotated[Decimal, Field(gt=0, le=MAX_AMOUNT, decimal_places=6)]

# A form is what checks a value, and the words that tell the user what it takes.
_Form = tuple[TypeAdapter[Any], str]
_BOOL: _Form = TypeAdapter(bool), "true or false"
_EVENTS: _Form = TypeAdapter(_whole(MAX_EVENTS)), f"a whole number from 1 to {MAX_EVENTS:,}"
_SECONDS: _Form = TypeAdapter(_whole(MAX_SECONDS)), f"a whole number from 1 to {MAX_SECONDS:,}"
_SENDERS: _Form = TypeAdapter(frozenset[Name]), 'a list of sender ids, such as ["B0123"]'

_FORMS: dict[str, _Form] = {
    "enabled": _BOOL,
    "max_events_per_window": _EVENTS,
    "window_seconds": _SECONDS,
    "cooldown_seconds": _SECONDS,
    "max_streak": (
        TypeAdapter(_whole(MAX_EVENTS) | _Switch),
        f"{_EVENTS[1]}, true for the usual length, or false for no limit",
    ),
    "streak_gap_seconds": _SECONDS,
    "unattended": (
        TypeAdapter(Annotated[bool, AfterValidator(lambda on: STANDARD_UNATTENDED if on else ())]),
        "true, false or a list such as [{ maxEventsPerWindow: 50, windowSeconds: 3600 }]",
    ),
    "ceiling": (
        TypeAdapter(
            Annotated[Literal[False], BeforeValidator(_switch), AfterValidator(lambda _: ())]
        ),
        "false or a list such as [{ maxEventsPerWindow: 500, windowSeconds: 86400 }]",
    ),
    "max_cost_per_window": (
        TypeAdapter(_Cost),
        f"a number above 0 and up to {MAX_AMOUNT:,}, with at most six decimals",
    ),
    "observe_only": _BOOL,
    "exempt_senders": _SENDERS,
    "bot_senders": _SENDERS,
    "human_senders": _SENDERS,
    "allow_bots": (
        TypeAdapter(Annotated[bool | Literal["mentions"], BeforeValidator(_any_case)]),
        'true, false or "mentions"',
    ),
}

# The settings that are lists of limits: the kinds that each takes, and how to say so.
_LIMITS: dict[str, tuple[tuple[type[Limit | CostLimit], ...], str]] = {
    "unattended": ((Limit,), "one maxEventsPerWindow and one windowSeconds"),
    "ceiling": (
        (Limit, CostLimit),
        "one windowSeconds, and either one maxEventsPerWindow or one maxCostPerWindow",
    ),
}


def _spellings(names: Iterable[str]) -> dict[str, str]:
    return {key: name for name in names for key in (to_camel(name), name)}


_IN_BLOCK = _spellings(name for name in _FORMS if name not in {"allow_bots", "max_cost_per_window"})
# Other programs have an `enabled` or a `cooldownSeconds` of their own, but not the rest.
_ONLY_OURS = _spellings(
    _FORMS.keys() - {"enabled", "window_seconds", "cooldown_seconds", "allow_bots"}
)


def read_block(parent: Node, key: str, path: str) -> list[Setting]:
    return _read_object(parent[key], _IN_BLOCK, parent.files[key], path)


def read_allow_bots(parent: Node, key: str, path: str) -> Setting:
    return _read_value("allow_bots", parent[key], parent.files[key], path)


def _read_object(node: object, names: dict[str, str], file: str, path: str) -> list[Setting]:
    if not isinstance(node, Node):
        raise fault(file, f"{path} must be an object, such as {{ maxEventsPerWindow: 20 }}.")
    settings = []
    for key, value in node.items():
        if key not in names:
            raise fault(node.files[key], f"{path}.{key} is not a setting. {_advice(key, names)}")
        settings.append(_read_value(names[key], value, node.files[key], f"{path}.{key}"))
    return settings


def _read_value(name: str, value: object, file: str, path: str) -> Setting:
    if name in _LIMITS and isinstance(value, list):
        if len(value) > MAX_LIMITS:
            raise fault(file, f"{path} may list at most {MAX_LIMITS} windows.")
        limits = (_read_limit(name, item, file, f"{path}.{n}") for n, item in enumerate(value))
        return Setting(name, tuple(limits), file, path)
    checked = _check(_FORMS[name], value, file, path)
    if _FORMS[name] is _SENDERS and any(map(matches_everyone, checked)):
        raise fault(
            file,
            f'{path} has a bare "*", which would match every sender. '
            'List ids, or patterns such as "@bridge_*:example.org".',
        )
    return Setting(name, checked, file, path)


def _check(form: _Form, value: object, file: str, path: str) -> Any:
    adapter, words = form
    try:
        return adapter.validate_python(value)
    except ValidationError:
        pass  # It quotes the value, which may be a token pasted in the wrong place.
    raise fault(file, f"{path} must be {words}.")


def _read_limit(name: str, item: object, file: str, path: str) -> Limit | CostLimit:
    kinds, needs = _LIMITS[name]
    keys = _spellings(field.name for kind in kinds for field in fields(kind))
    settings = _read_object(item, keys, file, path)
    for kind in kinds:
        if sorted(s.name for s in settings) == sorted(field.name for field in fields(kind)):
            return kind(**{s.name: s.value for s in settings})
    raise fault(file, f"{path} needs {needs}.")


def _advice(key: str, names: dict[str, str]) -> str:
    if key in ALLOW_BOTS_KEYS:
        return f"Move it beside {BLOCK}."
    if _ONLY_OURS.get(key) == "max_cost_per_window":
        return "It belongs in a ceiling: [{ maxCostPerWindow: 5, windowSeconds: 86400 }]."
    known = {_plain(name): to_camel(name) for name in names.values()}
    if close := get_close_matches(_plain(key), known, n=1, cutoff=0.5):
        return f"Did you mean {known[close[0]]}?"
    return f"The settings are {', '.join(known.values())}."


@lru_cache(maxsize=1024)
def near_miss(key: str) -> str | None:
    """Advice on a key that is not ours but was surely meant to be; None for any other."""
    if key in _ONLY_OURS:
        return f"Move it into a {BLOCK} block."
    # Close enough to catch slips, but not OpenClaw's own keys, such as allowFrom.
    for ours, cutoff in ((BLOCK, 0.75), (ALLOW_BOTS, 0.85)):
        if get_close_matches(_plain(key), [_plain(ours)], cutoff=cutoff):
            return f"Did you mean {ours}?"
    return None


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").strip()
