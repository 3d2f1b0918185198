"""Debian's RabbitMQ, with its own folders, node name and ports, all on loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import kombu
from kombu.exceptions import OperationalError

from support.processes import Process, clean_environment, free_port, required_program, until

PASSWORD = "s3cret/of@rabbit"
LARGEST_MESSAGE = 500_000
_SCRIPTS = "/usr/lib/rabbitmq/bin"  # those on PATH switch to the system's user and folders


class RabbitMQ:
    def __init__(self, folder):
        self._server = required_program(f"{_SCRIPTS}/rabbitmq-server")
        self.folder, self.port, self.tls_port = Path(folder), free_port(), free_port()
        self.url = f"amqp://planward:s3cret%2Fof%40rabbit@127.0.0.1:{self.port}/"
        self.certificate, key = self.folder / "certificate.pem", self.folder / "key.pem"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
        files = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", self.certificate]
        subprocess.run([required_program("openssl"), *request, *files], check=True, capture_output=True)
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self.certificate,
            "ssl_options.keyfile": key,
            "default_user": "planward",
            "default_pass": PASSWORD,
            "max_message_size": LARGEST_MESSAGE,
        }
        (self.folder / "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        (self.folder / "plugins").write_text("[].")
        loopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
        self._env = clean_environment() | {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_FLAGS": f"{loopback} +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": f"planward{os.getpid()}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_ALLOW_INPUT": "",
            "RUNNING_UNDER_SYSTEMD": "true",  # the script becomes the server, and leaves no shell between
        }
        self._epmd = Process([required_program("epmd")], self.folder / "epmd.log", env=self._env)
        until(self._has_epmd)
        self.process = None

    def start(self):
        self.process = Process([self._server], self.folder / "rabbitmq.log", env=self._env, cwd=self.folder)
        until(self._answers, timeout=120)

    def close(self):
        for process in filter(None, (self.process, self._epmd)):
            process.crash()

    def control(self, *words):
        subprocess.run([f"{_SCRIPTS}/rabbitmqctl", *words], env=self._env, check=True, capture_output=True, timeout=60)

    @contextmanager
    def channel(self):
        with kombu.Connection(self.url, transport_options={"confirm_publish": True}) as connection:
            connection.ensure_connection(max_retries=0)
            yield connection.default_channel

    def take(self, queue):
        """A queue's messages, as a service that has only kombu would get them."""
        with self.channel() as channel:
            return list(iter(lambda: kombu.Queue(queue)(channel).get(no_ack=True), None))

    def _has_epmd(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(self._env["ERL_EPMD_PORT"]))):
            return True

    def _answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(OperationalError), self.channel():
            return True
