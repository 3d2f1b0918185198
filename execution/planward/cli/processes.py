"""Child processes: the worker of `run` and `mcp`, and the worker and Flower of `dev`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from planward.cli.terminal import note
from planward.contracts.errors import PlanwardError


def start_attached(command: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
    """A command that stops when its standard input closes, which happens however this process ends."""
    line = [sys.executable, "-P", "-m", "planward.cli", command, "--attached", *words]
    return subprocess.Popen(line, stdin=subprocess.PIPE, **options)


@contextmanager
def attached(command: str, *words: str, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    process = start_attached(command, *words, start_new_session=True, **options)
    try:
        yield process
    finally:
        try:
            process.communicate()
        finally:
            process.kill()
            process.wait()


@contextmanager
def local_worker(config: Path | None, remedy: str = " Run again to pick the plan up.") -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the worker has died."""
    words = ["--log-level", "warning", *(["--config", str(config)] if config else [])]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        attached("worker", *words, stdout=log, stderr=log) as worker,
    ):

        def check() -> None:
            if worker.poll() is not None:
                log.seek(0)
                message = f"The worker ended with status {worker.returncode}.{remedy}"
                raise PlanwardError("worker_died", "\n".join([*map(_readable, log.read().splitlines()[-10:]), message]))

        try:
            yield check
        except KeyboardInterrupt:
            note("Letting calls in flight finish. Run again to pick the plan up, or press Ctrl-C to stop at once.")
            raise


def _readable(line: str) -> str:
    """The message and traceback in a JSON log line, or else the line itself."""
    try:
        fields = json.loads(line)
        return "\n".join(filter(None, [fields["message"], fields.get("exception")]))
    except (ValueError, KeyError, TypeError):
        return line
