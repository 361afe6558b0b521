"""A worker's one connection, which is made when it is needed and again after a failure."""

import time
from dataclasses import dataclass

from ..errors import StoreUnavailable
from ..store import schema
from ..store.connection import Connection, Database
from .stopwatch import Stopwatch

LONGEST_CONNECT = 10.0


@dataclass(frozen=True, slots=True)
class Settings:
    database: Database
    migrate: bool
    timeout: float
    retention_ms: int


class Connector:
    """Connecting has an allowance of its own, and goes on when the checks have given up.

    The allowance starts short, so that an attempt that hangs is soon replaced by a fresh one, and
    doubles each time that it runs out, so that even a very distant server is reached.
    """

    def __init__(self, settings: Settings, stopwatch: Stopwatch) -> None:
        self.connection: Connection | None = None
        self._settings = settings
        self._stopwatch = stopwatch
        self._allowance = min(2 * settings.timeout, LONGEST_CONNECT)

    def connect(self, *, patiently: bool) -> Connection:
        """Give a connection that is ready for checks, migrating first if that is allowed."""
        settings, started = self._settings, time.monotonic()
        allowance = max(LONGEST_CONNECT if patiently else self._allowance, settings.timeout)
        try:
            connection = schema.connect(
                settings.database,
                migrate=settings.migrate,
                allowance=allowance,
                patience=settings.timeout,
                migrating=self._stopwatch.paused,
            )
        except StoreUnavailable:
            if time.monotonic() - started >= allowance:
                self._allowance = min(2 * allowance, LONGEST_CONNECT)
            raise
        try:
            connection.prepare()
        except BaseException:
            connection.close()
            raise
        return connection

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()
