"""What a user gets from a wheel and from a git URL, outside the checkout. pip needs its index for this."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from support.pages import blocks_of
from support.processes import BIN, Process, clean_environment, free_port, required_program, until

pytestmark = pytest.mark.timeout(1200)  # with an empty cache, pip has much to fetch

OWN_TOOLS = """
import adapters, config, execution
assert config.OWNER == adapters.OWNER == execution.OWNER == "the app"
"""
TYPED_USE = """
import planward
from planward.testing import Rehearsal

reveal_type(planward.Client().status("a"))
reveal_type(Rehearsal("planward.yaml").run("plan.yaml"))
planward.Client().status(7)
"""


def run(*command, status=0, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def dist(pytestconfig, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("the dist")
    run(sys.executable, "-m", "build", "--outdir", folder, pytestconfig.rootpath)
    return folder


class App:
    """A user's project, with an environment of its own and packages named like the folders of our checkout."""

    def __init__(self, home, python, constraints):
        self.folder, self.venv = home / "my app", home / "my env"
        for package in ("adapters", "config", "execution"):
            (self.folder / package).mkdir(parents=True)
            (self.folder / package / "__init__.py").write_text("OWNER = 'the app'")
        run(python, "-m", "venv", self.venv, umask=0o022)
        self.python = self.venv / "bin/python"
        self._pip_env = clean_environment() | {"PIP_CONSTRAINT": constraints.as_uri()}
        (programs := home / "bin").mkdir(mode=0o755)  # in place of /usr/bin, which may have a Redis
        (programs / "cat").symlink_to(shutil.which("cat"))
        env = {"HOME": str(self.folder), "PATH": f"{self.venv}/bin:{programs}", "PYTHONPATH": str(self.folder)}
        self.as_user = {"cwd": self.folder, "env": env}

    def give_up_root(self):
        """False if nobody else may run this Python, as when it is in root's home."""
        if not os.getuid():
            user = pwd.getpwnam("nobody")
            ids = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            try:
                run(self.python, "-c", "", **ids)
            except PermissionError:
                return False
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.as_user |= ids
        return True

    def install(self, *command):
        run(*command, cwd=self.venv, env=self._pip_env, umask=0o022)

    def shell(self, script, status=0):
        return run("/bin/sh", "-ec", script, status=status, **self.as_user)


@pytest.fixture
def new_app(pytestconfig):
    with tempfile.TemporaryDirectory(prefix="a home ") as home:  # only their owner can reach pytest's folders
        Path(home).chmod(0o755)
        yield lambda python: App(Path(home), python, pytestconfig.rootpath / "constraints.txt")


def follow_the_manual(app):
    _, first_project = blocks_of("guides/installing.md", "sh")
    printed = app.shell(first_project)
    assert "Plan restock-1: success" in printed and printed.endswith("\n8 x lamp\n")
    assert "Valkey" in (app.folder / "shop/.planward/redis.log").read_text()

    app.shell("planward init")  # this time beside the app's own packages, which its tools use
    with (app.folder / "tools.py").open("a") as tools:
        tools.write(OWN_TOOLS)
    assert "Plan restock-1: success" in app.shell("planward run plan.yaml")


def add_the_web_extra_and_sign_in(app):
    app.install("/bin/sh", "-c", app.shell("planward serve", status=1).partition("Add the web extra: ")[2])

    command = [app.venv / "bin/planward", "serve", "--port", str(free_port())]
    server = Process(command, app.folder / "serve.log", **app.as_user)

    def signed_in():
        assert server.poll() is None, server.output()
        with suppress(httpx2.TransportError):
            return (link := re.search(r"http://\S+token=\S+", server.output())) and browser.get(link[0])

    try:
        with httpx2.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
            inbox = until(signed_in, timeout=60).raise_for_status()
            page = browser.get(inbox.url.join("/plans/restock-1"))
            assert page.status_code == 200 and "supplier.order" in page.text
            files = re.findall(r'"(/static/[^"]+)"', page.text)
            assert {browser.get(page.url.join(file)).status_code for file in files} == {200}
    finally:
        server.terminate()
        server.wait(60)
        print(server.output())  # pytest shows this if the test has failed


def test_the_packages_hold_the_source_and_no_leftovers(dist, pytestconfig):
    [wheel], [sdist] = dist.glob("*.whl"), dist.glob("*.tar.gz")
    source = {
        str(path.relative_to(root))
        for root in (pytestconfig.rootpath / "execution", pytestconfig.rootpath / "adapters")
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"planward/py.typed", "planward_adapters/py.typed"} <= source
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == source
    with tarfile.open(sdist) as archive:
        assert [name for name in archive.getnames() if re.search(r"/(\.(?!gitignore)|out/)", name)] == []


def test_from_a_wheel(dist, new_app):
    [wheel] = dist.glob("*.whl")
    app = new_app(sys.executable)
    app.install(app.python, "-m", "pip", "install", f"{wheel}[embedded]")
    app.give_up_root()

    follow_the_manual(app)
    add_the_web_extra_and_sign_in(app)

    mypy = [BIN / "mypy", "--strict", "--python-executable", app.python, "-c", TYPED_USE]
    first, second, mistake, _ = run(*mypy, status=1, cwd=app.venv).splitlines()
    assert first.endswith('.StateSnapshot"') and second.endswith('.StateSnapshot"')
    assert 'incompatible type "int"' in mistake


def test_from_a_git_url_on_the_newest_python_without_root(dist, new_app, tmp_path):
    git = [required_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(required_program("tar"), "--extract", "--no-same-owner", "--file", *dist.glob("*.tar.gz"), cwd=tmp_path)
    [repository] = tmp_path.iterdir()  # not the checkout's own, which lacks what is yet to be committed
    for words in ("init", "add .", "commit --no-gpg-sign --message Planward"):
        run(*git, *words.split(), cwd=repository)
    app = new_app(os.environ.get("NEWEST_PYTHON", sys.executable))
    if not app.give_up_root():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Set NEWEST_PYTHON to one that any user can run.")
    url = repository.as_uri().replace("file://", "git+file://localhost")  # the form that Python 3.11's pip takes
    app.install(app.python, "-m", "pip", "install", f"planward[embedded] @ {url}")

    follow_the_manual(app)
    add_the_web_extra_and_sign_in(app)
