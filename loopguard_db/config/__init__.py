"""Settings in OpenClaw's shape, layered by default, channel, account and room."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import permutations
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..core.policy import Policy
from ..core.text import folded
from ..errors import ConfigError
from . import files
from .layers import Layer, gather, room_key
from .settings import Setting

__all__ = ["Config", "ConfigSource", "Setting"]


@dataclass(frozen=True, slots=True)
class _Account:
    """What applies to one account of a channel, worked out once rather than for each message."""

    channel: str
    layers: tuple[Layer, ...]
    """Those that apply in every room, weakest first."""
    policy: Policy
    """What those layers come to."""
    rooms: dict[str, tuple[Layer, ...]]

    def room_layers(
        self, conversation: str | int | None, aliases: Iterable[str | int]
    ) -> tuple[Layer, ...]:
        """The further layers that apply in a conversation, weakest first."""
        layers: tuple[Layer, ...] = ()
        for room in (*aliases, conversation):
            if room is not None:
                layers += self.rooms.get(room_key(self.channel, str(room)), ())
        return layers


class Config:
    """The settings of a config file, and nothing else from it. `Config()` is the built-in one."""

    def __init__(self) -> None:
        self._defaults = Layer()
        self._channels: dict[str, Layer] = {}
        # Keyed by accounts and layers, not by rooms, to stay small however many rooms there are.
        self._account = lru_cache(maxsize=1024)(self._find_account)
        self._merged = lru_cache(maxsize=16384)(_merge)

    @classmethod
    def load(cls, source: str | PathLike[str] | Mapping[str, Any]) -> Self:
        """Read a JSON5 file or a mapping of the same shape. Raises `ConfigError`."""
        if not isinstance(source, Mapping | str | PathLike):
            raise ConfigError(f"A config is a path or a mapping, not {type(source).__name__}.")
        return cls._from_tree(files.read(source if isinstance(source, Mapping) else Path(source)))

    @classmethod
    def _from_tree(cls, tree: files.Node) -> Self:
        config = cls()
        config._channels = gather(tree)
        config._defaults = config._channels.pop("defaults", config._defaults)
        return config

    @property
    def channels(self) -> dict[str, list[str]]:
        """The channels that the config names, each with the accounts that it names."""
        return {name: list(layer.accounts) for name, layer in self._channels.items()}

    def rooms(self, channel: str, account: str = "default") -> list[str]:
        """The rooms that have settings of their own for an account on a channel."""
        return list(self._account(channel, account).rooms)

    def listed(self, setting: str) -> list[str]:
        """Every entry of one list of senders, such as "bot_senders", from all the layers."""
        entries: set[str] = set()
        layers = [self._defaults, *self._channels.values()]
        while layers:
            layer = layers.pop()
            layers += [*layer.accounts.values(), *layer.rooms.values()]
            if setting in layer.settings:
                entries.update(layer.settings[setting].value)
        return sorted(entries)

    def policy(
        self,
        channel: str,
        account: str = "default",
        conversation: str | int | None = None,
        aliases: Iterable[str | int] = (),
    ) -> Policy:
        """The settings in force for an account in a conversation."""
        found = self._account(channel, account)
        if found.rooms and (rooms := found.room_layers(conversation, aliases)):
            return self._merged(*found.layers, *rooms)
        return found.policy

    def explain(
        self,
        channel: str,
        account: str = "default",
        conversation: str | int | None = None,
        aliases: Iterable[str | int] = (),
    ) -> list[Setting]:
        """Each field of `policy`, with the value in force and the file and path that set it."""
        found = self._account(channel, account)
        layers = found.layers + found.room_layers(conversation, aliases)
        policy = self._merged(*layers)
        settings = {f.name: Setting(f.name, None) for f in fields(Policy)}
        for layer in layers:
            settings |= layer.settings
        return [replace(s, value=getattr(policy, s.name)) for s in settings.values()]

    def _find_account(self, channel: str, account: str) -> _Account:
        channel = folded(channel)
        top = self._channels.get(channel, Layer())
        own = top.accounts.get(folded(str(account)))
        owners = (top, own) if own else (top,)
        rooms: dict[str, tuple[Layer, ...]] = {}
        for owner in owners:
            for name, room in owner.rooms.items():
                rooms[name] = (*rooms.get(name, ()), room)
        layers = (self._defaults, *owners, *rooms.pop("*", ()))
        return _Account(channel, layers, self._merged(*layers), rooms)


ConfigSource = Config | str | PathLike[str] | Mapping[str, Any] | None


def _merge(*layers: Layer) -> Policy:
    values: dict[str, Any] = {}
    for layer in layers:
        own = {name: setting.value for name, setting in layer.settings.items()}
        # Where two layers disagree on whether a sender is a bot, the stronger one is believed.
        for kind, other in permutations(("bot_senders", "human_senders")):
            if kind in own and other in values:
                values[other] -= own[kind]
        values |= own
    if values.get("max_streak") is True:
        # The length that an unset one has, even where `unattended` would turn that off.
        values["max_streak"] = replace(Policy(**values), max_streak=None, unattended=()).max_streak
    return Policy(**values)
