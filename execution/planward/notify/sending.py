"""Sending through Apprise, in a process of its own.

A URL holds secrets, and Apprise, its HTTP client and whatever instruments that client all log it. In a child whose
output is thrown away, none of that reaches a log or Sentry. A child can also be cut off, whatever it waits for.
"""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from pathlib import Path

from planward.contracts.channels import Channel
from planward.contracts.errors import PlanwardError, Problem
from planward.extras import how_to_add
from planward.machine.escalations import require_reason
from planward.notify.wording import Notification

_TIMEOUT = 60
_EXAMPLES = "Write an Apprise URL, like mailtos://USER:PASSWORD@example.com or slack://TOKEN_A/TOKEN_B/TOKEN_C."


def send(channel: Channel, notification: Notification, meanwhile: Callable[[], object] = lambda: None) -> str | None:
    """Returns why it failed, if it did. `meanwhile` is called several times a second."""
    return _run(channel, notification._asdict(), meanwhile)


def problems_of(channels: Mapping[str, Channel], *, urls: bool) -> Iterator[Problem]:
    """Checking the `urls` needs Apprise, and sends nothing."""
    for name, channel in channels.items():
        for position, reason in enumerate(channel.reasons or ()):
            try:
                require_reason(reason)
            except PlanwardError as error:
                yield Problem(("notify", name, "reasons", position), error.message)
    if not (urls and channels):
        return
    if not find_spec("apprise"):
        yield Problem(("notify",), f"It needs the package apprise. {how_to_add('apprise')}")
        return
    with ThreadPoolExecutor(4) as pool:
        failures = list(pool.map(lambda channel: _run(channel, {}, lambda: None), channels.values()))
    for name, failure in zip(channels, failures, strict=True):
        if failure:
            yield Problem(("notify", name, "url"), f"{failure}. {_EXAMPLES}")


def _run(channel: Channel, fields: dict[str, str], meanwhile: Callable[[], object]) -> str | None:
    request = json.dumps({"url": channel.url.get_secret_value().strip(), "timeout": _TIMEOUT, **fields}).encode()
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
    # In a thread, since `communicate` writes no more of its input once it has timed out.
    with ThreadPoolExecutor(1) as pool:
        # In a session of its own, so that Ctrl-C at a worker is not taken for the channel's failure.
        running = pool.submit(
            lambda: subprocess.run(command, input=request, capture_output=True, start_new_session=True, check=False)
        )
        while wait([running], timeout=0.1).not_done:
            meanwhile()
    child = running.result()
    if verdict := re.search(rb"^verdict: (.+)", child.stdout, re.MULTILINE):
        return None if verdict[1] == b"ok" else verdict[1].decode()
    if child.returncode == -signal.SIGALRM:
        return f"no answer came in {_TIMEOUT}s"
    return f"Apprise ended with status {child.returncode}"
