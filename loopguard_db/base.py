"""What the two guards share: their arguments and their settings."""

from collections.abc import Callable
from datetime import datetime, timedelta
from os import PathLike

from .arguments import OnError, Options, checked
from .config import Config, ConfigSource
from .engine import Engine
from .store.urls import locate


class BaseGuard:
    engine: Engine
    """Does the work. It is for this package's own hooks and commands, and may change freely."""

    _engine_class: type[Engine] = Engine

    def __init__(
        self,
        database: str | PathLike[str],
        config: ConfigSource = None,
        *,
        migrate: bool | None = None,
        timeout: float = 2.0,
        on_error: OnError = "raise",
        retention: timedelta = timedelta(days=7),
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        """Read the settings. Nothing connects until the guard is entered or first used.

        Args:
            database: A file path, a `sqlite:///` URL or a `postgresql://` URL.
            config: A `Config`, a mapping or the path of a JSON5 file, which is then watched for
                changes. None gives the defaults.
            migrate: Whether to create and upgrade the schema. By default, only for SQLite.
            timeout: Seconds that one check may take, all waits included.
            on_error: What a check does when the database fails or times out: "raise",
                "allow", "refuse", or "fallback" to judge on a scratch database meanwhile.
            retention: How long event rows are kept, unless their windows need longer.
            clock: Gives an aware datetime, in place of the database's clock.

        Raises:
            ConfigError: An argument, the URL or the config is wrong. It says which.
        """
        options = checked(
            Options,
            migrate=migrate,
            timeout=timeout,
            on_error=on_error,
            retention=retention,
            clock=clock,
        )
        self.engine = self._engine_class(locate(database), config, options)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.engine.settings.database}>"

    @property
    def config(self) -> Config:
        """The settings in force now."""
        return self.engine.live.config
