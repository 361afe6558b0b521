"""Keeps a config up to date with its files. It has no thread: its owner calls `poll`."""

import logging
import os
import threading
import time
from pathlib import Path

from ..errors import ConfigError
from . import Config, ConfigSource, files

log = logging.getLogger("loopguard_db")

# The coarsest clock that a file system stamps files with. Two edits within one of its ticks can
# leave the same size and times, so for this long after a change the contents are compared too.
_TICK_SECONDS = 2.0


class LiveConfig:
    """The last good settings from a source. Raises `ConfigError` if they are bad to begin with."""

    config: Config
    path: Path | None
    """The absolute path of the file that is watched, or None if the source is not a path."""

    def __init__(self, source: ConfigSource) -> None:
        self._source: ConfigSource = None
        self._locks: dict[int, threading.RLock] = {}
        self.reload(source)

    def reload(self, source: ConfigSource = None) -> None:
        """Read the same source again, or a new one, which is then the one watched.

        Raises `ConfigError`, and changes nothing, if it is bad.
        """
        with self._lock():
            source = self._source if source is None else source
            path, digests = None, files.Digests()
            if source and isinstance(source, str | os.PathLike):
                # Not resolved, so that a symbolic link is followed afresh each time.
                source = path = Path(source).absolute()
                config = Config._from_tree(files.read(path, digests))
            else:
                config = source if isinstance(source, Config) else Config.load(source or {})
            watch = _Watch(digests)
            self.config, self.path, self._source, self._watch = config, path, source, watch
            self._problem: str | None = None

    def poll(self) -> None:
        """Take up any change to the file or its includes. Never raises.

        A broken or missing file leaves the settings as they are, and is logged once.
        """
        with self._lock():
            if self.path is None or not self._watch.changed():
                return
            digests = files.Digests()
            try:
                self.config = Config._from_tree(files.read(self.path, digests))
            except ConfigError as error:
                self._warn(str(error))
            except Exception as error:
                # Only its type is shown, since its message could quote a token.
                self._warn(f"{self.path}: reading it failed with {type(error).__name__}.")
            else:
                self._problem = None
                log.info("Reloaded the settings from %s.", self.path)
            self._watch = _Watch(digests or {self.path: None})

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            log.warning("%s The last good settings stay in force.", problem)

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork copies a held lock but not the thread that has it."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


class _Watch:
    """Tells whether some files still hold what was read from them, mostly without opening them."""

    def __init__(self, digests: files.Digests) -> None:
        # A pipe, such as /dev/stdin, can be read only once.
        self._digests = {p: d for p, d in digests.items() if d is None or not _is_stream(p)}
        self._stamps: list[object] = []
        self._stamped_at = 0.0
        self._stamps_suffice = False

    def changed(self) -> bool:
        stamps = [_stamp(path) for path in self._digests]
        if stamps != self._stamps:
            self._stamps, self._stamped_at = stamps, time.monotonic()
        elif self._stamps_suffice:
            return False
        # A file that could not be read is always tried again: the cause may not show in its stamp.
        settled = time.monotonic() - self._stamped_at > _TICK_SECONDS
        self._stamps_suffice = settled and None not in self._digests.values()
        return any(files.digest(path) != digest for path, digest in self._digests.items())


def _is_stream(path: Path) -> bool:
    try:
        return path.is_fifo() or path.is_char_device()
    except OSError:
        return False


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
