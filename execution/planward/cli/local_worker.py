"""The worker that `planward run` brings along when it uses the embedded server."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from planward.cli.terminal import note
from planward.contracts.errors import PlanwardError


@contextmanager
def local_worker(config: Path | None) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the worker has died."""
    command = [sys.executable, "-P", "-m", "planward.cli", "worker", "--attached", "--log-level", "warning"]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        # It stops when its standard input closes, which happens however this process ends.
        worker = subprocess.Popen(
            [*command, *(["--config", str(config)] if config else [])],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

        def check() -> None:
            if worker.poll() is not None:
                log.seek(0)
                message = f"The worker ended with status {worker.returncode}. Run again to pick the plan up."
                raise PlanwardError("worker_died", "\n".join([*map(_readable, log.read().splitlines()[-10:]), message]))

        try:
            yield check
        except KeyboardInterrupt:
            note("Letting calls in flight finish. Run again to pick the plan up, or press Ctrl-C to stop at once.")
            raise
        finally:
            try:
                worker.communicate()
            finally:
                worker.kill()
                worker.wait()


def _readable(line: str) -> str:
    """What a line of the worker's log says in words, or the line itself."""
    try:
        fields = json.loads(line)
        return "\n".join(filter(None, [fields["message"], fields.get("exception")]))
    except (ValueError, KeyError, TypeError):
        return line
