"""An event loop in a thread of its own, for callers that have none."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from .store import never_finalize

T = TypeVar("T")


class _Background:
    """The one event loop that the blocking guards of a process share. It starts on first use."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            with self._starting:
                if self._loop is None:
                    loop = asyncio.new_event_loop()
                    # A forked child's finalizer would unhook the parent's loop from its selector.
                    never_finalize(loop)
                    threading.Thread(target=loop.run_forever, name="loopguard", daemon=True).start()
                    self._loop = loop
        return self._loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop())
        try:
            return future.result()
        finally:
            future.cancel()  # Where the wait was interrupted.

    def forget(self) -> None:
        self._loop, self._starting = None, threading.Lock()


background = _Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.forget)
