"""What the gateway plugins share: where their files are, how they start, and what they log.

A plugin has no caller to raise to, and a gateway lets every message pass when its plugin fails.
So a broken config or database is logged here, and replaced by one that still stops loops.
"""

import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from .. import runtime
from ..blocking import BlockingLoopGuard
from ..config import Config
from ..core.events import Reason
from ..errors import ConfigError, LoopGuardError
from ..observe import log

WriteLog = Callable[[int, str], object]

_IN_MEMORY = ":memory:"


class GatewayGuard:
    """A started guard on the files in a gateway's home folder, or those that variables name.

    Args:
        home: Where loopguard.db and loopguard.json5 are.
        write_log: Gets the level and text of all that the library logs, in place of any handler.
        other_config: A file to read for as long as there is no loopguard.json5.
        on_config: Gets the settings at once, and again whenever they change.
    """

    def __init__(
        self,
        home: Path,
        write_log: WriteLog,
        other_config: Path | None = None,
        on_config: Callable[[Config], object] = lambda config: None,
    ) -> None:
        database = os.environ.get("LOOPGUARD_DATABASE_URL") or str(home / "loopguard.db")
        handler = _GatewayLog(write_log, database)
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        try:
            self.guard = BlockingLoopGuard(database, on_error="fallback").__enter__()
        except LoopGuardError as error:  # Not an outage, which the guard waits out by itself.
            log.error("%s Until you mend that and restart, counts stay in memory.", error)
            handler.database = _IN_MEMORY
            self.guard = BlockingLoopGuard(_IN_MEMORY).__enter__()
        log.info("Guarding against bot loops, with %r.", self.guard)

        named = os.environ.get("LOOPGUARD_CONFIG")
        self._named = Path(named) if named else None
        self._usual = [home / "loopguard.json5", *filter(None, [other_config])]
        self._loaded: Path | None = None
        self._problem: str | None = None
        self._config: Config | None = None
        self._on_config = on_config
        self.poll()
        runtime.register(self, polled=True)

    def poll(self) -> None:
        """Look for a config that was missing or broken. The guard watches the one it has read."""
        # os.path.exists, since Path.exists raises where a folder cannot be read.
        path = self._named or next(filter(os.path.exists, self._usual), None)
        if path and self._loaded not in (path, self._usual[0]):
            self._load(path)
        if self.guard.config is not self._config:
            self._config = self.guard.config
            self._on_config(self._config)

    def forked(self) -> None:
        """The guard sees to forks by itself."""

    def close(self) -> None:
        self.guard.close()

    def _load(self, path: Path) -> None:
        try:
            self.guard.reload(path)
        except ConfigError as error:
            if str(error) != self._problem:
                kept = "earlier" if self._loaded else "built-in"
                log.error("%s The %s settings apply until that is mended.", error, kept)
            self._problem = str(error)
        else:
            self._loaded, self._problem = path, None
            log.info("Read the settings from %s.", path)


class _GatewayLog(logging.Handler):
    """Passes records on. Of trips, only one that opens an incident stays a warning."""

    def __init__(self, write: WriteLog, database: str) -> None:
        super().__init__()
        self._write = write
        self.database = database

    def emit(self, record: logging.LogRecord) -> None:
        level, text, fields = record.levelno, self.format(record), vars(record)
        if fields.get("new_incident") is False:
            level = logging.INFO
        # No command can reach a cooldown that only this process knows of.
        elif fields.get("suppression_id") and self.database != _IN_MEMORY:
            text += f". To end it sooner: {self._release_command(fields)}"
        self._write(level, text)

    def _release_command(self, trip: dict[str, str]) -> str:
        """By filters and not by id, so that it also ends the incident's later cooldowns."""
        filters = {"channel": trip["channel"], "scope": trip["scope"]}
        if trip["reason"] == Reason.CEILING:
            filters["bot"] = trip["receiver"]
        else:
            filters["conversation"] = trip["conversation"]
        options = " ".join(f"--{name}={shlex.quote(value)}" for name, value in filters.items())
        if "://" in self.database:  # A URL can hold a password.
            database = '"$LOOPGUARD_DATABASE_URL"'
        else:
            database = shlex.quote(str(Path(self.database).expanduser().absolute()))
        return f"loopguard-db release --all {options} --database={database}"
