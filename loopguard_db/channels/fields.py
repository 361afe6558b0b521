"""Reads a payload without trusting its shape. Errors name a field, and never quote a value."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from ..core.times import EPOCH
from ..errors import PayloadError

Payload = Mapping[str, Any] | bytes | str


class Fields:
    """One JSON object in a payload. A part that is missing or mistyped reads as empty.

    `need`, `object` and `time` raise `PayloadError` instead, unless `strict` is false.
    """

    __slots__ = ("get", "path", "raw", "strict")

    def __init__(self, raw: Mapping[str, Any], path: str, strict: bool = True) -> None:
        self.raw = raw
        self.get = raw.get
        self.path = path
        self.strict = strict

    @classmethod
    def parse(cls, payload: object, path: str, strict: bool = True) -> "Fields":
        """Take a mapping, or JSON text."""
        if isinstance(payload, bytes | str):
            try:
                payload = json.loads(payload)
            except (ValueError, RecursionError):
                raise PayloadError(f"{path} is not valid JSON.") from None
        if not isinstance(payload, dict | Mapping):
            raise PayloadError(f"{path} must be a JSON object, not {type(payload).__name__}.")
        return cls(payload, path, strict)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> "Fields":
        value = self.get(key)
        raw = value if isinstance(value, dict | Mapping) else {}
        return Fields(raw, f"{self.path}.{key}", self.strict)

    def each(self, key: str) -> Iterator["Fields"]:
        """The objects in a list."""
        items = self.get(key)
        for n, item in enumerate(items if isinstance(items, list) else ()):
            if isinstance(item, dict | Mapping):
                yield Fields(item, f"{self.path}.{key}.{n}", self.strict)

    def text(self, key: str) -> str | None:
        """A string or an id, or None where there is none."""
        value = self.get(key)
        if isinstance(value, str):
            return value or None
        return str(value) if type(value) is int and abs(value) < 2**256 else None

    def need(self, key: str) -> str:
        """A string or an id without which there can be no event."""
        if (value := self.text(key)) is None:
            self.fault(key, "a string or an integer")
        return value or ""

    def object(self, key: str) -> "Fields":
        """An object without which there can be no event."""
        if not isinstance(self.get(key), dict | Mapping):
            self.fault(key, "an object")
        return self[key]

    def time(self, key: str, unit: timedelta | None = None) -> datetime | None:
        """A time in so many units since 1970 or, with no unit, in ISO 8601 with an offset."""
        if (value := self.get(key)) is None:
            return None
        try:
            moment = datetime.fromisoformat(value) if unit is None else EPOCH + unit * float(value)
            if moment.tzinfo and not isinstance(value, bool):
                return moment
        except OverflowError:
            return None  # Another server's clock may say anything.
        except (TypeError, ValueError):
            pass
        self.fault(key, "a timestamp")
        return None

    def fault(self, key: str, form: str) -> None:
        """Raise the `PayloadError` for a field that is missing or not in this form, if strict."""
        if self.strict:
            problem = f"must be {form}" if key in self else "is missing"
            raise PayloadError(f"{self.path}.{key} {problem}.") from None
