"""Follows docs/tutorial as a reader would.

A block is a file if the text before it says to save it or add it to one. A `console` block has commands and what they
print, with … for what is left out. An `sh` block runs in the second terminal.
"""

import json
import re
import socket
import subprocess

import pytest
from ruamel.yaml import YAML

from support.processes import BIN, free_port, until

pytestmark = pytest.mark.slow

MODEL_PORT = "8765"


def blocks(page):
    """Each with the paragraph before it, on one line."""
    for before, language, text in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", page):
        yield " ".join(before.strip().rpartition("\n\n")[2].split()), language, text


def pattern_of(shown):
    """A line that is only … stands for any lines, and one that starts with it may have lines before it too."""
    pattern = ""
    for line in shown.splitlines():
        words = r"[^\n]*".join(re.escape(" ".join(part.split())) for part in line.split("…"))
        pattern += r"(?:[^\n]*\n)*" * line.startswith("…") + (words + r"\n") * (line != "…")
    return pattern


class Reader:
    def __init__(self, site):
        self.site, self.port, self.second_terminal = site, free_port(), None
        site.env["PATH"] = f"{BIN}:{site.env['PATH']}"

    def follow(self, before, language, text):
        text = text.replace(MODEL_PORT, str(self.port))
        if language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
                self.type(command, shown)
        elif language == "sh":
            if "pip install" not in text:  # tests/services/test_installs.py installs
                self.start(text)
        elif "replace the `models` section" in before:
            self.check_the_real_model(text)
        else:
            verb, name = re.search(r"(Save|Add) .*`([\w.-]+)`:$", before).groups()
            with (self.site.folder / name).open("w" if verb == "Save" else "a") as file:
                file.write(text)

    def type(self, command, shown):
        options = {"cwd": self.site.folder, "env": self.site.env, "text": True, "timeout": 120}
        done = subprocess.run(["sh", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        printed = "".join(" ".join(line.split()) + "\n" for line in done.stdout.splitlines())
        assert re.fullmatch(pattern_of(shown), printed), f"$ {command}\n{done.stdout}"

    def start(self, command):
        self.interrupt()
        self.second_terminal = self.site.spawn("sh", "-c", f"exec {command}")
        if "model.py" in command:
            until(self.model_listens)

    def model_listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def interrupt(self):
        if self.second_terminal:
            self.second_terminal.terminate()
            self.second_terminal.wait(60)

    def check_the_real_model(self, section):
        """Only checked, since a run would need the provider."""
        config = YAML(typ="safe").load(self.site.folder / "planward.yaml") | YAML(typ="safe").load(section)
        self.site.write("real.yaml", config)
        self.type("planward check ticket-5.yaml --config real.yaml", "…\nticket-5.yaml is valid.")


def test_each_order_is_refunded_once_and_the_pages_show_what_is_printed(site, pytestconfig):
    pages = sorted(pytestconfig.rootpath.glob("docs/tutorial/*.md"))
    reader = Reader(site)

    for page in pages:
        for block in blocks(page.read_text()):
            reader.follow(*block)

    refunds = [json.loads(line)["order_id"] for line in (site.folder / "refunds.jsonl").read_text().splitlines()]
    assert refunds == [1, 2, 3, 4, 5, 6]
    assert [json.loads(line)["status"] for line in site.cli("plans", "--json").stdout.splitlines()] == ["success"] * 6
    reader.interrupt()
    assert reader.second_terminal.returncode == 0
