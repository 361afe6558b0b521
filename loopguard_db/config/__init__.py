"""Settings in OpenClaw's shape, layered by default, channel, account and room."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import lru_cache
from itertools import permutations
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..core.policy import Policy
from ..core.text import folded
from ..errors import ConfigError
from . import files
from .layers import Layer, gather, room_name
from .settings import Setting

__all__ = ["Config", "ConfigSource", "Setting"]


class Config:
    """The settings of a config file, and nothing else from it. `Config()` is the built-in one."""

    def __init__(self) -> None:
        self._defaults = Layer()
        self._channels: dict[str, Layer] = {}
        # Keyed by layers, not by rooms, so that it stays small however many rooms there are.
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

    def policy(
        self,
        channel: str,
        account: str = "default",
        conversation: str | int | None = None,
        aliases: Iterable[str | int] = (),
    ) -> Policy:
        """The settings in force for an account in a conversation."""
        return self._merged(*self._layers(channel, account, conversation, aliases))

    def explain(
        self,
        channel: str,
        account: str = "default",
        conversation: str | int | None = None,
        aliases: Iterable[str | int] = (),
    ) -> list[Setting]:
        """Each field of `policy`, with the value in force and the file and path that set it."""
        layers = self._layers(channel, account, conversation, aliases)
        found, policy = _settings(layers), self._merged(*layers)
        return [
            replace(found.get(f.name, Setting(f.name, None)), value=getattr(policy, f.name))
            for f in fields(Policy)
        ]

    def _layers(
        self,
        channel: str,
        account: str,
        conversation: str | int | None,
        aliases: Iterable[str | int],
    ) -> list[Layer]:
        """The layers that apply, weakest first."""
        channel = folded(channel)
        top = self._channels.get(channel)
        if top is None:
            return [self._defaults]
        own = top.accounts.get(folded(str(account)))
        owners = (top, own) if own else (top,)
        layers = [self._defaults, *owners]
        if top.rooms or (own and own.rooms):
            for room in ("*", *aliases) if conversation is None else ("*", *aliases, conversation):
                name = room_name(channel, str(room))
                for owner in owners:
                    if name in owner.rooms:
                        layers.append(owner.rooms[name])
        return layers


ConfigSource = Config | str | PathLike[str] | Mapping[str, Any] | None


def _settings(layers: Iterable[Layer]) -> dict[str, Setting]:
    return {name: setting for layer in layers for name, setting in layer.settings.items()}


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
