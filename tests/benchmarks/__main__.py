"""The benchmark. docs/performance.md gives its method and its results."""

import logging
import os
import platform
import sqlite3
import sys

from . import interfaces, loads, peers
from .bench import Bench

SECTIONS = {
    "peers": peers.compare,
    "loads": loads.vary,
    "costs": loads.costs,
    "distance": loads.distance,
    "growth": loads.growth,
    "footprint": loads.footprint,
    "calls": interfaces.calls,
    "commands": interfaces.commands,
}

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"No section {', '.join(unknown)}. The sections are {', '.join(SECTIONS)}.")
logging.getLogger("loopguard_db").addHandler(logging.NullHandler())
with Bench.start() as bench:
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite "
        f"{sqlite3.sqlite_version}, Postgres {bench.server.value('SHOW server_version')}"
    )
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n== {name} ==", flush=True)
        SECTIONS[name](bench)
