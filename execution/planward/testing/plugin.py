"""The pytest plugin, which gives the `rehearsal` fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from planward.testing.rehearsal import Rehearsal


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("planward_config", "The configuration for the rehearsal fixture, from the root folder.")


@pytest.fixture
def rehearsal(pytestconfig: pytest.Config) -> "Iterator[Rehearsal]":
    """A planward.testing.Rehearsal with an empty store."""
    from planward.testing.rehearsal import Rehearsal

    with Rehearsal(pytestconfig.rootpath / (pytestconfig.getini("planward_config") or "planward.yaml")) as rehearsal:
        yield rehearsal
