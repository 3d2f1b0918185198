"""The lines in the manual, in real shells."""

import os
import pty
import select
import subprocess

import pytest

from support.pages import blocks_of
from support.processes import BIN, required_program, until

WITHOUT_START_UP_FILES = {"bash": "--norc", "zsh": "--no-rcs", "fish": "--no-config"}


@pytest.mark.parametrize("shell", WITHOUT_START_UP_FILES)
def test_tab_completes_a_command_an_option_and_a_file(tmp_path, shell):
    command = [required_program("setsid"), "--ctty", required_program(shell), WITHOUT_START_UP_FILES[shell], "-i"]
    [lines] = blocks_of("guides/installing.md", shell)
    (tmp_path / "restock.yaml").write_text("steps: [{sleep: 1s}]")
    env = {"HOME": str(tmp_path), "PATH": f"{BIN}:{os.environ['PATH']}", "TERM": "dumb"}
    terminal, its_end = pty.openpty()
    process = subprocess.Popen(command, cwd=tmp_path, env=env, stdin=its_end, stdout=its_end, stderr=its_end)
    screen = bytearray()

    def shows(text):
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        return text in screen

    try:
        os.write(terminal, f"{lines}expr 6000 + 789\n".encode())
        until(lambda: shows(b"6789"))
        os.write(terminal, b"planward chec\t --gra\t rest\t\n")
        until(lambda: shows(b"restock.yaml is valid") and shows(b"flowchart"))
    finally:
        print(screen.decode(errors="replace"))
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)
