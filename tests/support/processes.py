"""Real servers and workers as child processes, on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
import redis

from planward.store.redis.embedded import server_program

BIN = Path(sys.executable).parent
PLANWARD = str(BIN / "planward")
OUTSIDE_SETTINGS = ("PLANWARD_", "CELERY_", "SENTRY_", "OTEL_")
_FIRST_PORT = 10_000 + os.getpid() % 100 * 200  # test processes run side by side
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def until(probe, timeout=30):
    """The probe's first true value."""
    give_up = time.monotonic() + timeout
    while True:
        if value := probe():
            return value
        if time.monotonic() > give_up:
            raise AssertionError(f"Waited {timeout} s in vain.")
        time.sleep(0.02)


def free_port():
    """Below the ports that the kernel hands to clients, which could take it before its server starts or restarts."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_ports))) as listener:
            return listener.getsockname()[1]


def required_program(name):
    """Its path. Without it a test is skipped, except in CI."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH. .ci/run installs it.")
    return path


def clean_environment():
    """This process's, with nothing that could point a test at a developer's own servers."""
    return {name: value for name, value in os.environ.items() if not name.startswith(OUTSIDE_SETTINGS)}


class Process(subprocess.Popen):
    """A process in a group of its own, with its output in `log`."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("ab") as output:
            super().__init__(command, stdout=output, stderr=output, start_new_session=True, **options)

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def crash(self):
        if self.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.wait()

    def output(self):
        return self.log.read_text(errors="replace")


class RedisServer:
    """A server that loses nothing when it crashes. With `certificates` it takes only mutual TLS."""

    def __init__(self, folder, *flags, program=None, password=None, certificates=None):
        self.folder, self.port = Path(folder), free_port()
        self.folder.mkdir(exist_ok=True)
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"redis://{login}127.0.0.1:{self.port}/0"
        if password:
            flags += ("--requirepass", password)
        if certificates:
            self.url = f"{self.url.replace('redis', 'rediss', 1)}?{certificates.query()}"
            flags += ("--port", "0", "--tls-port", str(self.port), *certificates.flags)
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._command = [program or server_program(), *self._role(), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(self.folder), *flags]
        self.start()

    def _role(self):
        return ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]

    def start(self):
        self.process = Process(self._command, self.folder / "redis.log")
        until(self._answers)

    def crash(self):
        self.process.crash()
        self.client.close()

    def _answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False
