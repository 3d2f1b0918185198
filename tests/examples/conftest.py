import shutil
import subprocess

import pytest

from support.pages import blocks_of
from support.processes import BIN


class Checkout:
    """A copy of what a newcomer runs, with this environment standing in for the one that make would set up."""

    def __init__(self, source, site):
        self.source, self.site, self.root = source, site, site.folder
        for name in ("examples", "config"):
            shutil.copytree(source / name, self.root / name, ignore=shutil.ignore_patterns("out", ".planward"))
        for name in ("Makefile", "Procfile", "README.md", "pyproject.toml", "constraints.txt"):
            shutil.copy(source / name, self.root)
        (self.root / "planward.yaml").unlink()
        scripts = self.root / ".venv/bin"
        scripts.mkdir(parents=True)
        (scripts / "planward").symlink_to(BIN / "planward")
        (scripts / "activate").write_text(f'PATH="{scripts}:$PATH"')
        (scripts / "pip").touch()
        (self.root / ".venv/demo.stamp").touch()
        site.env["PATH"] = f"{BIN}:{site.env['PATH']}"

    def blocks(self, page, language):
        return blocks_of(f"../{page}", language)

    def commands(self, page):
        return self.blocks(page, "sh")

    def shell(self, script, folder="."):
        """What the script printed, on both streams. Each of its commands must succeed."""
        options = {"cwd": self.root / folder, "env": self.site.env, "text": True, "timeout": 120}
        done = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout


@pytest.fixture
def checkout(pytestconfig, site):
    return Checkout(pytestconfig.rootpath, site)
