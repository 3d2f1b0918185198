"""A real PostgreSQL on loopback."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psycopg

from support.processes import Process, free_port, required_program, until

PASSWORD = "tangerine7voltage"


@contextmanager
def running_postgres(durable=False):
    initdb, program = required_program("initdb"), required_program("postgres")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:  # its user cannot reach pytest's folders
        options = {"cwd": folder}
        Path(folder, "password").write_text(PASSWORD)
        if not os.getuid():  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, Path(folder, "password")):
                os.chown(path, user.pw_uid, user.pw_gid)
        flags = "-D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        done = subprocess.run([initdb, *flags.split()], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        port = free_port()
        flags = f"-D data -h 127.0.0.1 -p {port} -c fsync={durable} -c unix_socket_directories= -c timezone=UTC"
        server = Postgres(port, Process([program, *flags.split()], Path(folder, "log"), **options))
        try:
            until(server.answers)
            yield server
        finally:
            server.process.send_signal(signal.SIGQUIT)  # unlike a kill, this ends its children and frees its memory
            server.process.wait()


class Postgres:
    def __init__(self, port, process):
        self.port, self.process, self._numbers = port, process, count()
        self.url = f"postgresql://owner:{PASSWORD}@127.0.0.1:{port}/postgres"

    def answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False

    def new_schema(self):
        """A URL whose connections see only an empty schema. That is much quicker to make than a database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?sslmode=disable&options=-csearch_path%3D{name}"
