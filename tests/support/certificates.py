"""A certificate authority for one test run, and a Postgres that uses its certificates."""

import shutil
import subprocess
from contextlib import contextmanager

from .servers import UNPRIVILEGED, postgres_cluster


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self.root, self._key = self._create("root")

    def issue(self, name, address="127.0.0.1"):
        """Gives the files of a new certificate and of its key."""
        return self._create(
            name,
            *("-CA", self.root, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", f"subjectAltName=IP:{address}"),
        )

    def _create(self, name, *options):
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = ("-subj", f"/CN={name}", "-out", certificate, "-keyout", key)
        subprocess.run([*command.split(), *files, *options], check=True, capture_output=True)
        return certificate, key


@contextmanager
def postgres_with_tls(authority):
    """A server for 127.0.0.1 that speaks only TLS 1.2. The role `gw` logs in by certificate."""
    with postgres_cluster() as cluster:
        cluster.crash()
        data = cluster.folder / "data"
        for file in (authority.root, *authority.issue("server")):
            shutil.copy(file, data)
            if UNPRIVILEGED:
                shutil.chown(data / file.name, **UNPRIVILEGED)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\nssl_ca_file = 'root.crt'\n")
            settings.write("ssl_max_protocol_version = 'TLSv1.2'\n")
        (data / "pg_hba.conf").write_text(
            "hostssl all gw 127.0.0.1/32 cert\nhost all postgres 127.0.0.1/32 trust\n"
        )
        cluster.start()
        yield cluster
