"""The command that starts a project, from the files in starter/."""

import os
from contextlib import ExitStack
from pathlib import Path

import click

_STARTER = {
    "planward.yaml": "the configuration",
    "tools.py": "a tool that reads, and one that writes safely",
    "plan.yaml": "a plan that calls them",
    "test_plan.py": "the plan's tests",
}


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small project to start from, in FOLDER or here.

    It has a configuration, two tools, a plan and tests. If any of its files exists, none is written.

    \b
    planward init shop
    """
    import shlex
    from importlib.util import find_spec

    from planward.cli.terminal import note, say, table

    _write_starter(folder)
    table((), [(folder / name, purpose) for name, purpose in _STARTER.items()])
    say()
    say("Next:")
    if not folder.samefile("."):
        say(f"  cd {shlex.quote(f'./{folder}' if str(folder).startswith('-') else str(folder))}")
    say("  planward check plan.yaml")
    say("  planward run plan.yaml")
    say("  pytest test_plan.py" + ("" if find_spec("pytest") else "   # once pytest is installed"))
    if variables := [name for name in ("PLANWARD_CONFIG", "PLANWARD_REDIS_URL") if os.environ.get(name)]:
        note(f"Your environment points at another project. First: unset {' '.join(variables)}", "yellow")


def _write_starter(folder: Path) -> None:
    """All of it or nothing, since its files would not fit a namesake that is somebody's own."""
    from importlib.resources import files

    from planward.contracts.errors import PlanwardError

    if taken := [name for name in _STARTER if os.path.lexists(folder / name)]:
        message = f"{folder.absolute()} already has {', '.join(taken)}, so nothing was written."
        raise PlanwardError("invalid_input", f"{message} Name a new folder: planward init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as undo:
            for name in _STARTER:
                with (folder / name).open("xb") as file:
                    undo.callback((folder / name).unlink)
                    file.write((files("planward.cli") / "starter" / name).read_bytes())
            undo.pop_all()
    except OSError as error:
        message = f"{folder.absolute()} cannot be written to: {error.strerror}. Name another folder."
        raise PlanwardError("invalid_input", message) from None


COMMANDS = [init]
