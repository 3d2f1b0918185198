"""A real Gitea on loopback, with one user, who is its administrator."""

import json
import os
import pwd
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import Process, free_port, required_program, until

OWNER = "warehouse"
_SETTINGS = """
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


@contextmanager
def running_gitea():
    program = required_program("gitea")
    with tempfile.TemporaryDirectory(prefix="gitea-") as folder:  # only their owner can reach pytest's folders
        gitea = Gitea(program, Path(folder))
        try:
            until(gitea.answers, timeout=90)
            yield gitea
        finally:
            gitea.process.crash()


class Gitea:
    def __init__(self, program, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        options = {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.environ["PATH"]}}
        user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")  # it refuses to run as root
        settings = folder / "app.ini"
        settings.write_text(_SETTINGS.format(user=user.pw_name, folder=folder, port=port))
        if not os.getuid():
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, settings):
                os.chown(path, user.pw_uid, user.pw_gid)
        options["env"]["USER"] = user.pw_name
        command = [program, "--config", str(settings), "--work-path", str(folder)]

        def run(words):
            done = subprocess.run([*command, *words.split()], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def token(name, scopes):
            return run(f"admin user generate-access-token --raw -u {OWNER} -t {name} --scopes {scopes}").split()[-1]

        run("migrate")
        run(
            f"admin user create --username {OWNER} --email {OWNER}@example.com --random-password --admin "
            "--must-change-password=false"
        )
        self.full_token, self.token = token("tests", "all"), token("planward", "write:issue")
        self.process = Process([*command, "web"], folder / "gitea.log", **options)

    def answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(OSError):
            return self.api("/version")
        return None

    def api(self, path, body=None, method=None):
        return self._fetch(f"/api/v1{path}", body, method)

    def document(self):
        return self._fetch("/swagger.v1.json")

    def _fetch(self, path, body=None, method=None):
        return json.loads(self.read(path, body, method) or "null")

    def read(self, path, body=None, method=None):
        headers = {"Authorization": f"token {self.full_token}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{self.url}{path}", body and json.dumps(body).encode(), headers, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
            return reply.read()

    def new_repository(self, name):
        return self.api("/user/repos", {"name": name})["full_name"]

    def issues(self, repository):
        """Each issue's title and number of comments."""
        return [(issue["title"], issue["comments"]) for issue in self.api(f"/repos/{repository}/issues?state=all")]
