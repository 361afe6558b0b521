"""Finds our settings in an OpenClaw-shaped tree, and files them by channel, account and room."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.text import folded, printable
from .files import Node, fault
from .settings import (
    ALLOW_BOTS_KEYS,
    BLOCK_KEYS,
    Setting,
    near_miss,
    read_allow_bots,
    read_block,
)
from .typos import CHANNELS, intended, intended_channel

log = logging.getLogger("loopguard_db")

_ROOM_LISTS = {"groups", "rooms", "channels"}
_LISTS = ["accounts", "guilds", *sorted(_ROOM_LISTS)]
# Any other object under a channel may be a room, but these are OpenClaw's own sections.
_NOT_ROOMS = {"accounts", "guilds", "defaults", "dm", "dms", "direct", "thread", "actions"}
_ROOM_PREFIX = re.compile("^(channel|room):")


@dataclass(eq=False, slots=True)
class Layer:
    """The settings at one place, and the layers beneath it."""

    settings: dict[str, Setting] = field(default_factory=dict)
    accounts: dict[str, "Layer"] = field(default_factory=dict)
    rooms: dict[str, "Layer"] = field(default_factory=dict)

    def add(self, settings: list[Setting]) -> None:
        for new in settings:
            old = self.settings.setdefault(new.name, new)
            # To Python, true equals 1. As a maxStreak, they differ.
            if old.value != new.value or type(old.value) is not type(new.value):
                raise fault(str(new.file), f"{new.path} contradicts {old.path}. Keep one of them.")
        bots, humans = self.settings.get("bot_senders"), self.settings.get("human_senders")
        if bots and humans and (both := bots.value & humans.value):
            raise fault(
                str(humans.file),
                f"{humans.path} and {bots.path} both list {min(both)}. Keep it in one of them.",
            )


def room_key(channel: str, room: str) -> str:
    """A room's name as the layers are filed under it. Slack's ids have no letter case."""
    return room.lower() if channel == "slack" else room


def gather(root: Node) -> dict[str, Layer]:
    """The layer of each channel in the tree, `defaults` among them."""
    channels: dict[str, Layer] = {}
    for key, value in root.items():
        if key != "channels":
            _refuse_typo(root, key, key, intended(key, ["channels"]))
            if key not in BLOCK_KEYS | ALLOW_BOTS_KEYS:
                _refuse_near_miss(root, key, key)
            _refuse_strays(root, key, key, beneath_channels=key in ALLOW_BOTS_KEYS)
        elif not isinstance(value, Node):
            raise fault(root.files[key], "channels must be an object, keyed by channel.")
        else:
            for written, node, path in _entries(value, key):
                name = folded(written)
                _refuse_typo(value, written, path, intended_channel(name))
                layer = channels.setdefault(name, Layer())
                if name == "defaults":
                    layer.add(_read_leaf(name, node, path))
                else:
                    _read_owner(name, node, path, layer, has_accounts=True)
    return channels


def _read_owner(channel: str, node: Node, path: str, layer: Layer, *, has_accounts: bool) -> None:
    """Read a channel or an account: its own settings, then the rooms that it lists."""
    settings, others = _read_place(channel, node, path)
    layer.add(settings)
    for key in others:
        child, child_path = node[key], f"{path}.{key}"
        if not isinstance(child, Node):
            _refuse_strays(node, key, child_path)
        elif key == "accounts" and has_accounts:
            for name, entry, entry_path in _entries(child, child_path):
                if folded(name) in {"*", "defaults"} and _has_settings(entry):
                    raise fault(
                        child.files[name],
                        f"{entry_path} would not apply to other accounts. "
                        f"Put settings for all of them directly under {path}.",
                    )
                account = layer.accounts.setdefault(folded(name), Layer())
                _read_owner(channel, entry, entry_path, account, has_accounts=False)
        elif key in _ROOM_LISTS:
            _read_rooms(channel, child, child_path, layer)
        elif key == "guilds":
            for _, guild, guild_path in _entries(child, child_path):
                for part, rooms, rooms_path in _entries(guild, guild_path):
                    if part == "channels":
                        _read_rooms(channel, rooms, rooms_path, layer)
                    else:
                        _refuse_strays(guild, part, rooms_path)
        elif key in _NOT_ROOMS or (key == "default" and channel in CHANNELS):
            _refuse_strays(node, key, child_path)
        else:
            # Settings a level further down show that this was meant as a list, not as a room.
            if any(map(_has_settings, child.values())):
                _refuse_typo(node, key, child_path, intended(key, _LISTS))
            _read_room(channel, key, child, child_path, layer)


def _read_rooms(channel: str, rooms: Node, path: str, owner: Layer) -> None:
    for key, room, room_path in _entries(rooms, path):
        _read_room(channel, key, room, room_path, owner)


def _read_room(channel: str, key: str, node: Node, path: str, owner: Layer) -> None:
    if settings := _read_leaf(channel, node, path):
        for setting in settings:
            if setting.name == "ceiling":
                raise fault(
                    str(setting.file),
                    f"{setting.path} cannot be set for a room, since a ceiling covers all of a "
                    "bot's conversations. Move it to channels.defaults, a channel or an account.",
                )
        name = room_key(channel, key)
        for spelling in {name, _ROOM_PREFIX.sub("", name)}:
            owner.rooms.setdefault(spelling, Layer()).add(settings)


def _read_leaf(channel: str, node: Node, path: str) -> list[Setting]:
    settings, others = _read_place(channel, node, path)
    for key in others:
        _refuse_strays(node, key, f"{path}.{key}")
    return settings


def _read_place(channel: str, node: Node, path: str) -> tuple[list[Setting], list[str]]:
    """The settings at a place that may have some, and the keys there that are not ours."""
    settings, others = [], []
    for key in node:
        key_path = f"{path}.{key}"
        if key in ALLOW_BOTS_KEYS:
            settings.append(read_allow_bots(node, key, key_path))
        elif key not in BLOCK_KEYS:
            _refuse_near_miss(node, key, key_path)
            others.append(key)
        elif channel == "feishu":
            log.warning(
                "%s is ignored: Feishu takes its budget from channels.defaults alone.",
                printable(f"{node.files[key]}: {key_path}"),
            )
        else:
            settings += read_block(node, key, key_path)
    return settings, others


def _entries(mapping: Node, path: str) -> Iterator[tuple[str, Node, str]]:
    """The objects in a map of channels, accounts, guilds or rooms, with their paths."""
    for key, value in mapping.items():
        if isinstance(value, Node) and key not in BLOCK_KEYS:
            yield key, value, f"{path}.{key}"
        else:
            _refuse_strays(mapping, key, f"{path}.{key}")


def _has_settings(value: object) -> bool:
    """Whether any key of ours is in this value, at any depth."""
    if isinstance(value, Node):
        ours = not value.keys().isdisjoint(BLOCK_KEYS | ALLOW_BOTS_KEYS)
        return ours or any(map(_has_settings, value.values()))
    return isinstance(value, list) and any(map(_has_settings, value))


def _refuse_typo(node: Node, key: str, path: str, meant: str | None) -> None:
    """Refuse a misspelt name above our settings. With none beneath it, it is not our business."""
    if meant and _has_settings(node[key]):
        raise fault(
            node.files[key],
            f"the settings under {path} would have no effect. "
            f"Did you mean {path.removesuffix(key)}{meant}?",
        )


def _refuse_near_miss(node: Node, key: str, path: str) -> None:
    if advice := near_miss(key):
        raise fault(node.files[key], f"{path} is not a setting. {advice}")


def _refuse_strays(node: Node, key: str, path: str, *, beneath_channels: bool = True) -> None:
    """Refuse a setting at or beneath this key, where it would silently do nothing.

    Outside `channels`, an `allowBots` may well be another program's own.
    """
    if key in BLOCK_KEYS or (beneath_channels and key in ALLOW_BOTS_KEYS):
        raise fault(
            node.files[key],
            f"{path} would have no effect there. "
            "Move it under channels.defaults, a channel, an account or a room.",
        )
    pending = [(node[key], path)]
    while pending:
        value, path = pending.pop()
        if isinstance(value, list):
            pending += [(item, f"{path}.{n}") for n, item in enumerate(value)]
        elif isinstance(value, Node):
            for child in value:
                _refuse_strays(value, child, f"{path}.{child}", beneath_channels=beneath_channels)
