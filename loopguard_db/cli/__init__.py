"""The command line. It parses, calls the library and prints.

Each command imports the library when it runs, so that `--help` answers at once.
"""

import atexit
import gc

import click

from ..errors import LoopGuardError
from .check import check
from .copy import copy
from .demo import demo
from .doctor import doctor
from .explain import explain
from .holds import hold, release
from .operate import migrate, prune
from .plugin import plugin
from .replay import replay
from .reports import history, pairs, status

_COMMANDS = (
    *(demo, check, migrate, status, history, pairs, release, hold, explain, replay, doctor),
    *(prune, copy, plugin),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except LoopGuardError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="loopguard-db")
def main() -> None:
    """Stop chat bots from answering each other forever, and audit what was stopped."""
    # By default the collector would search each batch of `check` in flight, and find nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Its last search, as Python exits, is a fifth of a short command.
