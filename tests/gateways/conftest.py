from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.gateways.rig.gateways import Hermes, OpenClaw


@pytest.fixture(autouse=True)
def _loopback_only():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "These programs try to reach the internet. Use tests/gateways/run."


@pytest.fixture
def install(tmp_path):
    """Sets up a gateway with its plugin. If the test fails, pytest shows the gateway's log."""
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(kind.installed(tmp_path))


@pytest.fixture(params=[Hermes, OpenClaw], ids=["hermes", "openclaw"])
def gateway(request, install):
    return install(request.param)
