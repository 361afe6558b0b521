"""Throwaway servers on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from .programs import find

# Postgres and PgBouncer refuse to run as root.
_NOBODY = pwd.getpwnam("nobody")
UNPRIVILEGED = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid} if os.geteuid() == 0 else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def unprivileged_folder():
    with tempfile.TemporaryDirectory(prefix="loopguard-test-") as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, **UNPRIVILEGED)
        yield Path(folder)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def _run(self, program, *args):
        command = [find("initdb").with_name(program), *args, "-D", "data"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, **UNPRIVILEGED)
        assert done.returncode == 0, done.stderr.decode()


@contextmanager
def postgres_cluster():
    with unprivileged_folder() as folder:
        cluster = Cluster(folder)
        cluster.start()
        try:
            yield cluster
        finally:
            if (folder / "data/postmaster.pid").exists():
                cluster.crash()


@contextmanager
def listening(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as server:
        try:
            for _ in range(500):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            else:
                raise AssertionError(f"{command[0]} did not start")
            yield
        finally:
            server.kill()


@contextmanager
def pgbouncer(url):
    """PgBouncer in transaction mode, in front of a SQLAlchemy URL. Gives its port."""
    port = free_port()
    login = f"user={url.username}" + (f" password={url.password}" if url.password else "")
    with unprivileged_folder() as folder:
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{url.database} = host={url.host} port={url.port or 5432} {login}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\n"
        )
        with listening([find("pgbouncer"), "pgbouncer.ini"], port, cwd=folder, **UNPRIVILEGED):
            yield port
