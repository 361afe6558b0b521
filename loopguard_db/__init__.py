"""Stops chat bots from answering each other forever, with budgets and cooldowns kept in SQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import ConfigError, LoopGuardError, PayloadError, SchemaError, StoreUnavailable

__all__ = [
    "BlockingLoopGuard",
    "Config",
    "ConfigError",
    "Event",
    "LoopGuard",
    "LoopGuardError",
    "PayloadError",
    "Policy",
    "Reason",
    "Replay",
    "SchemaError",
    "StoreUnavailable",
    "Suppression",
    "Verdict",
    "include_name",
]

if TYPE_CHECKING:
    from .blocking import BlockingLoopGuard
    from .config import Config
    from .core.events import Event, Reason, Verdict
    from .core.policy import Policy
    from .guard import LoopGuard
    from .records import Suppression
    from .replay import Replay
    from .store.tables import include_name
else:
    # Neither `--help` nor every `hermes` command should wait for SQLAlchemy and pydantic. Hermes's
    # Python has no lazy imports.
    _HOMES = {
        "BlockingLoopGuard": ".blocking",
        "Config": ".config",
        "Event": ".core.events",
        "LoopGuard": ".guard",
        "Policy": ".core.policy",
        "Reason": ".core.events",
        "Replay": ".replay",
        "Suppression": ".records",
        "Verdict": ".core.events",
        "include_name": ".store.tables",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
