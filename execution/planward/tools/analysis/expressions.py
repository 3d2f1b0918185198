"""How an expression uses its references: which it cannot do without, and what it compares them with."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from planward.contracts.cel.syntax import Node, parse
from planward.contracts.conditions import LONGEST_CONDITION, with_variables
from planward.contracts.errors import did_you_mean
from planward.contracts.references import Reference
from planward.tools.analysis.outlines import NUMBERS, Outline, in_words

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_NEED_THEIR_ARGUMENTS = {"size", "int", "double", "string", "timestamp", "sum", "min", "max", "round", "join"}


class Uses(NamedTuple):
    references: dict[Reference, bool]  # and whether the expression fails without it
    compared: list[tuple[Reference, str]]  # with a literal, as it is written


@lru_cache(maxsize=1024)
def uses_in(text: str) -> Uses:
    """Nothing, for what does not parse. That is reported with the plan's shape."""
    uses = Uses({}, [])
    with suppress(ValueError, IndexError, RecursionError):
        source, named = with_variables(text if len(text) <= LONGEST_CONDITION else "")
        for node, is_needed in _nodes(parse(source), is_needed=True) if named else ():
            if node.kind == "name" and (reference := named.get(node.text)):
                uses.references[reference] = is_needed or uses.references.get(reference, False)
            uses.compared.extend(
                (named[one.text], other.text)
                for pair in _compared(node)
                for one, other in (pair, pair[::-1])
                if one.kind == "name" and one.text in named and other.kind == "literal"
            )
    return uses


def _nodes(node: Node, is_needed: bool) -> Iterator[tuple[Node, bool]]:
    """`&&` and `||` absorb an error on either side, and a branch or a loop's body may never be evaluated."""
    yield node, is_needed
    needs_all = node.kind in ("chain", "binary", "list", "map") or node.text in _NEED_THEIR_ARGUMENTS
    for position, part in enumerate(node.parts):
        yield from _nodes(part, is_needed and (needs_all or (node.kind, position) == ("choice", 0)))


def _compared(node: Node) -> list[tuple[Node, Node]]:
    if node.kind != "chain" or node.parts[1].kind != "binary":
        return []
    left, symbol, right = node.parts[0], node.parts[1].text, node.parts[1].parts[0]
    others = right.parts if (symbol, right.kind) == ("in", "list") else [right] if symbol in _COMPARISONS else []
    return [(left, other) for other in others]


def odd_comparison(value: Outline, literal: str) -> str | None:
    """What is odd, to follow the reference in a message. Text and a number go together, since a decimal is text."""
    kinds = value.kinds - {"null"}
    if not kinds or literal == "null":
        return None
    if text := re.fullmatch(r"""(['"])([^'"\\]*)\1""", literal):
        if "string" not in kinds:
            remedy = "Take the quotes away." if kinds <= NUMBERS | {"boolean"} else "Compare a part of it."
            return f"is {in_words(kinds)}, and is compared with text. {remedy}"
        # Other spellings of a number, a time or a UUID are equal too, and all have a digit.
        if value.choices and text[2] not in value.choices and not re.search(r"\d", text[2]):
            hint = did_you_mean(text[2], value.choices) or f" It is one of {', '.join(list(value.choices)[:10])}."
            return f"is compared with text that it can never be.{hint}"
    elif literal in ("true", "false") and "boolean" not in kinds:
        return f"is {in_words(kinds)}, and is compared with {literal}. Compare it with a value of its own type."
    elif literal[:1].isdigit() and not kinds & (NUMBERS | {"string"}):
        return f"is {in_words(kinds)}, and is compared with a number." + " Use size(…)." * ("array" in kinds)
    return None
