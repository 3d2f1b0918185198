"""What the gate asks of a tool's input or output contract."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from planward.contracts.errors import Problem
from planward.contracts.values import Json


@dataclass(frozen=True)
class Violation(Problem):
    """`of_names` marks a field that is missing or unknown, which no value elsewhere could mend."""

    of_names: bool = False


class Invalid(Exception):
    """Data breaks a contract. No message quotes a value, which may be sensitive."""

    def __init__(self, violations: Iterable[Violation]) -> None:
        self.violations = list(violations)


class Reading(NamedTuple):
    for_tool: Any  # in the form that the tool takes, and its own to change
    value: Json  # the same as JSON, in the types of `contracts.equality`


class Schema(Protocol):
    def violations(self, data: Json, *, legacy: bool = False) -> list[Violation]: ...

    def read(self, given: Json, *, earlier: Json = None, legacy: bool = False) -> Reading:
        """What the contract makes of a call's arguments. Raises Invalid.

        With the value of an `earlier` reading, this one has the same. `legacy` reads them as release 1 did.
        """

    def as_output(self, reply: Json, *, legacy: bool = False) -> Json:
        """A reply that is plain JSON, with what the contract adds to it. Raises Invalid."""

    def describes(self, value: object) -> bool:
        """Whether the value is an instance of the model."""

    def validators(self) -> frozenset[object]:
        """Something that identifies each function of its author's that a reading calls."""

    def secret_fields(self) -> set[str]:
        """The names of the fields, at any depth, that people are not shown."""

    def json_schema(self) -> dict[str, Any]: ...
