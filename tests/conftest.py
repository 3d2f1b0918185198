import os
import signal
from pathlib import Path

import pytest

from support.bank import Bank
from support.deployment import Deployment
from support.processes import OUTSIDE_SETTINGS

MARKERS = {Path(__file__).parent / "services": "services", Path(__file__).parent / "examples": "slow"}


def pytest_itemcollected(item):
    """A test in another folder carries the marker itself."""
    if marker := MARKERS.get(item.path.parent):
        item.add_marker(marker)


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _no_outside_settings():
    for name in [name for name in os.environ if name.startswith(OUTSIDE_SETTINGS)]:
        del os.environ[name]


@pytest.fixture
def bank():
    bank = Bank()
    yield bank
    bank.close()


@pytest.fixture
def site(tmp_path, bank):
    site = Deployment(tmp_path, bank)
    yield site
    site.close()
    for process in site.processes:  # pytest shows this if the test has failed
        print(process.log.name, process.output()[-3000:], sep=":\n")
