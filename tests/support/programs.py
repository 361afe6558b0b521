"""Finds the programs that tests start. Run as a module, it installs those that are missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CONDA_PREFIX = Path(sys.prefix, "servers")
PACKAGES = {
    "initdb": "postgresql",
    "ip": "iproute2",
    "pgbouncer": "pgbouncer",
    "redis-server": "redis-server",
}


def search(program):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    folders = [os.environ["PATH"], CONDA_PREFIX / "bin", *reversed(debian), "/usr/sbin"]
    found = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    # Postgres's other programs are beside the real initdb. Redis goes by the name of its link.
    return found and (Path(found).resolve() if program == "initdb" else Path(found))


def find(program):
    found = search(program)
    assert found, f"{program} is missing. See Tests in the README."
    return found


def install(programs):
    packages = [PACKAGES[program] for program in programs if not search(program)]
    if not packages:
        return
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    root = os.geteuid() == 0
    if shutil.which("apt-get") and (root or shutil.which("sudo")):
        apt = [*([] if root else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        subprocess.run([*apt, "update", "-qq"], check=True)
        subprocess.run([*apt, "install", "-qq", "--no-install-recommends", *packages], check=True)
        return
    for package in packages:
        verb = "install" if CONDA_PREFIX.exists() else "create"
        command = [
            conda,
            verb,
            "-y",
            "-p",
            CONDA_PREFIX,
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        if not conda or subprocess.run([*command, package]).returncode:
            print(f"Install {package} yourself. The tests that need it will fail.", file=sys.stderr)


if __name__ == "__main__":
    install(sys.argv[1:])
