"""`plugin`: where a gateway finds the plugin that ships in this package."""

import shutil
import tempfile
from pathlib import Path

import click


@click.command()
@click.argument("gateway", type=click.Choice(["openclaw"]))
def plugin(gateway: str) -> None:
    """Print the folder of a gateway's plugin.

    \b
    openclaw plugins install "$(loopguard-db plugin openclaw)"

    Hermes needs no folder: it finds its plugin once this package is installed beside it.
    """
    folder = Path(__file__).parents[1] / "integrations" / gateway / "plugin"
    # OpenClaw refuses files with hard links, which is how uv installs them. It gets a copy then.
    if any(file.stat().st_nlink > 1 for file in folder.iterdir()):
        folder = shutil.copytree(folder, Path(tempfile.mkdtemp(prefix="loopguard-"), "plugin"))
    click.echo(folder)
