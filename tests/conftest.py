import os

import pytest

from support.bank import Bank
from support.deployment import Deployment
from support.processes import OUTSIDE_SETTINGS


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
