"""What the adapters' settings have in common."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic import AfterValidator

import planward

_ERRORS = (planward.Unavailable, planward.InvalidArgs, planward.Rejected, planward.NotFound, planward.Unauthorized)
REFUSALS: dict[str, type[Exception]] = {error.kind: error for error in _ERRORS}  # by an `errors` rule's `kind`


def is_unset(setting: object) -> bool:
    """`planward check` runs without the environment, and leaves the names of its variables in place."""
    return "${env." in str(setting)


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def condition_on(*names: str) -> AfterValidator:
    return AfterValidator(lambda text: planward.Condition(text, *names) and text)
