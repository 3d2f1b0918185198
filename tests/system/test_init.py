"""`planward init`, `--version`, and what completion offers."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from planward.cli import main
from support.processes import BIN, PLANWARD, clean_environment

STARTER = ["plan.yaml", "planward.yaml", "test_plan.py", "tools.py"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planward(*words, **env):
    return CliRunner().invoke(main, words, prog_name="planward", env=env)


@pytest.mark.slow
def test_the_commands_that_init_prints_work(tmp_path):
    _, commands = planward("init", "--", "-Mira's shop/eu").stdout.split("Next:\n")
    env = clean_environment() | {"PATH": f"{BIN}:{os.environ['PATH']}"}

    done = subprocess.run(["sh", "-ec", commands], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Plan restock-1: success" in done.stdout and "2 passed" in done.stdout
    assert [order.read_text() for order in tmp_path.glob("*/eu/orders/*")] == ["8 x lamp\n"]


def test_init_writes_here_by_default_and_warns_of_settings_that_lead_elsewhere(tmp_path):
    done = planward("init", PLANWARD_CONFIG="/etc/planward.yaml")

    assert (done.exit_code, sorted(path.name for path in tmp_path.iterdir())) == (0, STARTER)
    assert " cd " not in done.stdout
    assert done.stderr.endswith("unset PLANWARD_CONFIG\n")


def test_init_writes_nothing_if_a_name_is_taken(tmp_path):
    (tmp_path / "tools.py").write_text("mine")
    (tmp_path / "test_plan.py").symlink_to("nowhere")

    done = planward("init")

    assert done.exit_code == 2 and "already has tools.py, test_plan.py" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["test_plan.py", "tools.py"]
    assert (tmp_path / "tools.py").read_text() == "mine"


@pytest.mark.parametrize(("folder", "said"), [("notes", "is a file"), ("notes/shop", "Not a directory")])
def test_init_needs_a_folder(tmp_path, folder, said):
    (tmp_path / "notes").touch()
    done = planward("init", folder)
    assert done.exit_code == 2 and said in done.stderr


def test_version():
    assert planward("--version").stdout == f"planward, version {version('planward')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ini", "plain,init"),
        ("escalations dr", "plain,drain"),
        ("run --stu", "plain,--stubs"),
        ("run pl", "file,pl"),
        ("submit a.yaml b", "file,b"),
        ("worker --config c", "file,c"),
        ("init sh", "dir,sh"),
        ("status re", ""),
    ],
)
def test_completion_offers_commands_options_and_files(typed, offered):
    asking = {"COMP_WORDS": f"planward {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert planward(_PLANWARD_COMPLETE="bash_complete", **asking).stdout.strip() == offered


def test_completion_imports_nothing_heavy():
    asking = {"_PLANWARD_COMPLETE": "bash_complete", "COMP_WORDS": "planward hold x --b", "COMP_CWORD": "3"}
    command = [sys.executable, "-X", "importtime", PLANWARD]
    done = subprocess.run(command, env=os.environ | asking, capture_output=True, text=True, check=True)

    assert done.stdout == "plain,--by\n"
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert not imported & {"cel", "celery", "httpx2", "kombu", "pydantic", "redis", "rich", "ruamel"}
