"""OpenClaw: the Python half of the plugin, which runs as `loopguard-db check --openclaw HOME`.

The JavaScript half is in plugin/. It sends events and reads verdicts as any gateway would. All
else that it must hear is a notice: a line of JSON on standard error, which holds either a `level`
and a `message` for OpenClaw's log, or the `senders` that the settings list.
"""

import json
import logging
import os
import sys
from pathlib import Path

from ...config import Config
from ..gateway import GatewayGuard

_LEVELS = {logging.INFO: "info", logging.WARNING: "warn"}


def guard_openclaw(home: Path) -> GatewayGuard:
    """A guard on the files in OpenClaw's home folder, which reports through notices."""
    its_config = Path(os.environ.get("OPENCLAW_CONFIG_PATH") or home / "openclaw.json")
    return GatewayGuard(home, _notify_log, its_config.expanduser(), _notify_senders)


def _notify_log(level: int, message: str) -> None:
    _notify(level=_LEVELS.get(level, "error"), message=message)


def _notify_senders(config: Config) -> None:
    _notify(
        senders={"bots": config.listed("bot_senders"), "humans": config.listed("human_senders")}
    )


def _notify(**notice: object) -> None:
    sys.stderr.write(f"{json.dumps(notice)}\n")  # In one write, since several threads notify.
    sys.stderr.flush()
