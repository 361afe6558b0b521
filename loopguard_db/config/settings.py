"""Reads the settings at one place in a config: a `botLoopProtection` block and `allowBots`."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from ..core.events import Name
from ..core.policy import STANDARD_UNATTENDED, Limit
from ..core.text import folded
from ..core.times import LONGEST
from .files import Node, fault

BLOCK = "botLoopProtection"
ALLOW_BOTS = "allowBots"
BLOCK_KEYS = {BLOCK, "bot_loop_protection"}
ALLOW_BOTS_KEYS = {ALLOW_BOTS, "allow_bots"}

MAX_EVENTS = 10**9
MAX_SECONDS = int(LONGEST.total_seconds())
MAX_UNATTENDED_LIMITS = 8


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


def _whole(most: int) -> tuple[TypeAdapter[Any], str]:
    number = Annotated[int, BeforeValidator(_no_bool), Field(ge=1, le=most)]
    return TypeAdapter(number), f"a whole number from 1 to {most:,}"


_FORMS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "enabled": (TypeAdapter(bool), "true or false"),
    "max_events_per_window": _whole(MAX_EVENTS),
    "window_seconds": _whole(MAX_SECONDS),
    "cooldown_seconds": _whole(MAX_SECONDS),
    "unattended": (
        TypeAdapter(Annotated[bool, AfterValidator(lambda on: STANDARD_UNATTENDED if on else ())]),
        "true, false or a list such as [{ maxEventsPerWindow: 50, windowSeconds: 3600 }]",
    ),
    "exempt_senders": (TypeAdapter(frozenset[Name]), 'a list of sender ids, such as ["B0123"]'),
    "allow_bots": (
        TypeAdapter(Annotated[bool | Literal["mentions"], BeforeValidator(_any_case)]),
        'true, false or "mentions"',
    ),
}


def _spellings(names: Iterable[str]) -> dict[str, str]:
    return {key: name for name in names for key in (to_camel(name), name)}


_IN_BLOCK = _spellings(name for name in _FORMS if name != "allow_bots")
_IN_LIMIT = _spellings(field.name for field in fields(Limit))
# Other programs have an `enabled` or a `cooldownSeconds` of their own, but not these.
_ONLY_OURS = _spellings(["max_events_per_window", "unattended", "exempt_senders"])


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
    if name == "unattended" and isinstance(value, list):
        if len(value) > MAX_UNATTENDED_LIMITS:
            raise fault(file, f"{path} may list at most {MAX_UNATTENDED_LIMITS} windows.")
        limits = tuple(_read_limit(item, file, f"{path}.{n}") for n, item in enumerate(value))
        return Setting(name, limits, file, path)
    adapter, form = _FORMS[name]
    try:
        return Setting(name, adapter.validate_python(value), file, path)
    except ValidationError:
        pass  # It quotes the value, which may be a token pasted in the wrong place.
    raise fault(file, f"{path} must be {form}.")


def _read_limit(item: object, file: str, path: str) -> Limit:
    settings = _read_object(item, _IN_LIMIT, file, path)
    if sorted(setting.name for setting in settings) != sorted(set(_IN_LIMIT.values())):
        raise fault(file, f"{path} needs one maxEventsPerWindow and one windowSeconds.")
    return Limit(**{setting.name: setting.value for setting in settings})


def _advice(key: str, names: dict[str, str]) -> str:
    if key in ALLOW_BOTS_KEYS:
        return f"Move it beside {BLOCK}."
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
