"""`planward init`, which copies the files in starter/."""

import os
import shlex
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from planward.cli.terminal import note, say, table
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from pathlib import Path

_STARTER = {
    "planward.yaml": "the configuration",
    "tools.py": "a tool that reads, and one that writes safely",
    "plan.yaml": "a plan that calls them",
    "test_plan.py": "the plan's tests",
}


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False))
def init(folder: str) -> None:
    """Write a small project to start from, in FOLDER or here.

    It has a configuration, two tools, a plan and tests. If any of its files exists, none is written.

    \b
    planward init shop
    """
    from importlib.util import find_spec
    from pathlib import Path

    _write_starter(path := Path(folder))
    table((), [(path / name, purpose) for name, purpose in _STARTER.items()])
    say()
    say("Next:")
    if not path.samefile("."):
        say(f"  cd {shlex.quote(f'./{path}' if str(path).startswith('-') else str(path))}")
    say("  planward check plan.yaml")
    say("  planward run plan.yaml")
    say("  pytest test_plan.py" + ("" if find_spec("pytest") else "   # once pytest is installed"))
    if variables := [name for name in ("PLANWARD_CONFIG", "PLANWARD_REDIS_URL") if os.environ.get(name)]:
        note(f"Your environment points at another project. First: unset {' '.join(variables)}", "yellow")


def _write_starter(path: "Path") -> None:
    """All files or none, since they would not work with a user's own file of the same name."""
    from importlib.resources import files

    if taken := [name for name in _STARTER if os.path.lexists(path / name)]:
        message = f"{path.absolute()} already has {', '.join(taken)}, so nothing was written."
        raise PlanwardError("invalid_input", f"{message} Name a new folder: planward init FOLDER")
    try:
        path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as undo:
            for name in _STARTER:
                with (path / name).open("xb") as file:
                    undo.callback((path / name).unlink)
                    file.write((files("planward.cli") / "starter" / name).read_bytes())
            undo.pop_all()
    except OSError as error:
        message = f"{path.absolute()} cannot be written to: {error.strerror}. Name another folder."
        raise PlanwardError("invalid_input", message) from None
