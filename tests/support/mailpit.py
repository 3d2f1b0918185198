"""A real Mailpit on loopback."""

import json
import urllib.request
from contextlib import contextmanager, suppress

from support.processes import Process, free_port, required_program, until


@contextmanager
def running_mailpit(folder, *flags, port=None):
    mailpit = Mailpit(folder, flags, port)
    try:
        until(mailpit.answers)
        yield mailpit
    finally:
        mailpit.process.crash()


class Mailpit:
    def __init__(self, folder, flags, port):
        self.port, self.api_port = port or free_port(), free_port()
        command = [required_program("mailpit"), "--disable-version-check", "--smtp-disable-rdns", *flags]
        command += ["--smtp", f"127.0.0.1:{self.port}", "--listen", f"127.0.0.1:{self.api_port}"]
        # With no environment, since a developer's MP_ variables could have it relay the mail.
        self.process = Process([*command, "--database", "mail.db"], folder / "mailpit.log", cwd=folder, env={})

    def answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(OSError):
            return self._get("messages")
        return None

    def mails(self):
        return [self._get(f"message/{summary['ID']}") for summary in self._get("messages")["messages"]]

    def attachments(self, mail):
        """Each one's name and bytes."""
        return [
            (part["FileName"], self._read(f"message/{mail['ID']}/part/{part['PartID']}"))
            for part in mail["Attachments"]
        ]

    def _get(self, path):
        return json.loads(self._read(path))

    def _read(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.api_port}/api/v1/{path}", timeout=30) as reply:
            return reply.read()
