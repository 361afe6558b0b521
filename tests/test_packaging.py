"""An installed copy works with no checkout beside it."""

import shutil
import sys
from pathlib import Path

import pytest
import uv

from tests.support.openclaw import PLUGIN
from tests.support.processes import run
from tests.support.traffic import ROOT


def succeed(*command, **options):
    done = run(list(map(str, command)), **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_demo_and_migrate(tmp_path, server, source):
    clone, venv, tool = tmp_path / "clone", tmp_path / "venv", uv.find_uv_bin()
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.db*"))
    if source == "wheel":
        succeed(tool, "build", "--python", sys.executable, "--out-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "--message=test"]):
            succeed(*git, *step)
        package = f"git+file://{clone}"
    succeed(tool, "venv", "--python", sys.executable, venv)
    succeed(tool, "pip", "install", "--python", venv, "--constraint", "requirements.lock", package)
    shutil.rmtree(clone)

    command, python = venv / "bin/loopguard-db", venv / "bin/python"
    assert "message 102: refused" in succeed(command, "demo", cwd=tmp_path)
    with server.new_database() as postgres:
        for database in ("new.db", postgres.url):
            assert "up to date" in succeed(command, "migrate", "--database", database, cwd=tmp_path)
            assert "refused" in succeed(command, "demo", "--database", database, cwd=tmp_path)
    assert list(venv.glob("lib/*/site-packages/loopguard_db/py.typed"))

    # OpenClaw refuses hard links, which uv makes wherever it can.
    (tmp_path / "link").hardlink_to(next(venv.rglob("openclaw/plugin/index.js")))
    plugin = succeed(command, "plugin", "openclaw", cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    links = {file.name: file.stat().st_nlink for file in Path(plugin.strip()).iterdir()}
    assert links == {file.name: 1 for file in PLUGIN.iterdir()}

    # No SDK is installed here.
    succeed(python, "-c", "from loopguard_db import *; import loopguard_db.channels", cwd=tmp_path)
    for hook, extra in [
        ("discord_py", "discord"),
        ("slack_bolt", "slack"),
        ("matrix_nio", "matrix"),
        ("lark_oapi", "feishu"),
        ("aiogram", "telegram"),
    ]:
        failed = run([python, "-c", f"import loopguard_db.integrations.{hook}"], cwd=tmp_path)
        assert failed.stderr.endswith(f"Install the extra loopguard-db[{extra}].\n")
