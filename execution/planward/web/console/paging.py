"""A numbered page of a list that is at hand in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

SIZE = 50


@dataclass(frozen=True)
class Sheet(Generic[T]):
    """`first` counts from 1."""

    items: Sequence[T]
    number: int
    last_number: int
    first: int
    total: int


def sheet(items: Sequence[T], number: int) -> Sheet[T]:
    """The nearest page there is, since a live list can shrink under its address."""
    last = max(1, -(-len(items) // SIZE))
    number = max(1, min(number, last))
    return Sheet(items[(number - 1) * SIZE : number * SIZE], number, last, (number - 1) * SIZE + 1, len(items))
