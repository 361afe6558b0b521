"""Reads JSON5 files and their `$include`s into one tree that remembers each key's file.

Config files hold tokens, so no error here quotes any of a file's text.
"""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import pyjson5

from ..core.text import printable
from ..errors import ConfigError

MAX_BYTES = 8 * 2**20
MAX_NESTING = 64
MAX_FILES = 256
MAX_INCLUDE_DEPTH = 10

INCLUDE = "$include"

# How the formats that people try instead of JSON5 begin, after any comments.
_OPENINGS = {
    "TOML": r"""\[+[\w."' -]+\]+\s*(#|$)|[\w$."' -]+=""",
    "YAML": r"""---|%YAML|- |[\w$."' -]+:(\s|$)""",
}
_SUFFIXES = {".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}

Digests = dict[Path, bytes | None]
"""A hash of what each file held, or None for one that could not be read."""


class Node(dict[str, object]):
    """A JSON object, with the file that each of its keys came from."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}


def fault(file: str, message: str) -> ConfigError:
    return ConfigError(printable(f"{file}: {message}"))


def read(source: Path | Mapping[str, object], digests: Digests | None = None) -> Node:
    """Read a config. Even if that fails, `digests` gains each file that the outcome rests on."""
    reader = _Reader({} if digests is None else digests)
    if isinstance(source, Path):
        name, tree = str(source), reader.load(source, (), 0)
    else:
        name, tree = "config", reader.expand(source, (), 0)
    if not isinstance(tree, Node):
        raise fault(name, "the top level must be an object, such as { channels: { … } }.")
    return tree


def digest(path: Path) -> bytes | None:
    """What `read` would put in its digests for this file now."""
    try:
        return sha256(_contents(path)).digest()
    except (OSError, ValueError):
        return None


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


class _Reader:
    """One load. The limits cover all its files together, so that includes cannot multiply them."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        self._bytes_left = MAX_BYTES
        self._files_left = MAX_FILES

    def load(self, path: Path, including: tuple[Path, ...], depth: int) -> object:
        name = f"{path} (included by {including[-1]})" if including else str(path)
        self._files_left -= 1
        if self._files_left < 0 or len(including) > MAX_INCLUDE_DEPTH:
            raise fault(
                name, f"includes are limited to {MAX_FILES} files, {MAX_INCLUDE_DEPTH} levels deep."
            )
        try:
            data = _contents(path)
            is_cycle = any(path.samefile(outer) for outer in including)
        except (OSError, ValueError) as error:
            self._digests[path] = None
            why = getattr(error, "strerror", "not a valid path")
            raise fault(name, f"cannot read it: {why}.") from None
        self._digests.setdefault(path, sha256(data).digest())
        if is_cycle:
            raise fault(name, "it includes itself. Remove one $include of the cycle.")
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise fault(name, f"a config and its includes are limited to {MAX_BYTES >> 20} MiB.")
        return self.expand(_parse(data, name, path.suffix), (*including, path), depth)

    def expand(self, value: object, files: tuple[Path, ...], depth: int) -> object:
        if isinstance(value, str | int) or not isinstance(value, Mapping | list | tuple):
            return value
        name = str(files[-1]) if files else "config"
        if depth >= MAX_NESTING:
            raise fault(name, f"nesting is limited to {MAX_NESTING} levels.")
        if not isinstance(value, Mapping):
            return [self.expand(item, files, depth + 1) for item in value]

        node = Node()
        for key, child in value.items():
            if key != INCLUDE:
                node[str(key)] = self.expand(child, files, depth + 1)
        node.files = dict.fromkeys(node, name)
        if INCLUDE not in value:
            return node

        paths = [value[INCLUDE]] if isinstance(value[INCLUDE], str) else value[INCLUDE]
        if not isinstance(paths, list | tuple) or not all(isinstance(p, str) for p in paths):
            raise fault(name, f"{INCLUDE} must be a path or a list of paths.")
        folder = files[-1].parent if files else Path()
        included: object = Node()
        for path in paths:
            included = _merge(included, self.load(folder / path, files, depth))
        if node and not isinstance(included, Node):
            raise fault(name, f"an {INCLUDE} with keys beside it must name a file with an object.")
        return _merge(included, node) if node else included


def _parse(data: bytes, name: str, suffix: str) -> object:
    # Each error is raised outside its handler, since the one caught carries the document.
    try:
        text = data.decode(json.detect_encoding(data))
        return pyjson5.decode(text, maxdepth=MAX_NESTING)
    except UnicodeError:
        text, problem = "", "it is not UTF-8 text. Save it as UTF-8."
    except pyjson5.Json5NestingTooDeep:
        problem = f"nesting is limited to {MAX_NESTING} levels."
    except pyjson5.Json5EOF:
        problem = "it is empty or ends too soon. Look for an unclosed bracket, quote or comment."
    except pyjson5.Json5DecoderException as error:
        near = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, int(near[1]) - 1 if near else None) + 1
        problem = f"it is not valid JSON5 near line {line}. Look for a missing comma or quote."
    if other := _other_format(text, suffix):
        problem = (
            f"it looks like {other}, but a config must be JSON5: JSON that may have // comments "
            "and unquoted keys, such as { channels: { slack: { allowBots: true } } }."
        )
    raise fault(name, problem)


def _other_format(text: str, suffix: str) -> str | None:
    """Name the format of a text that is not JSON5, by its first line or else its file's suffix."""
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    for name, opening in _OPENINGS.items():
        if re.match(opening, first[:200]):
            return name
    return _SUFFIXES.get(suffix.lower()) if first else None


def _merge(under: object, over: object) -> object:
    if not (isinstance(under, Node) and isinstance(over, Node)):
        return over
    for key, value in over.items():
        under[key] = _merge(under.get(key), value)
    under.files.update(over.files)
    return under
