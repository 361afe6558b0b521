"""Where `tests/gateways/install` puts the real programs, and how to wait for them."""

import sys
import time
from pathlib import Path

PROGRAMS = Path(sys.prefix, "gateways")

# Far longer than anything takes, even on a busy machine. Only a failing test waits it out.
PATIENCE = 180


def wait_until(condition, what):
    """Give the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return result
