"""Evaluating an expression. Each node of its tree becomes a function once, since loops run them many times."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, Literal

from planward.contracts.cel.aggregates import AGGREGATES
from planward.contracts.cel.comparison import COMPARISONS, TIMES, Index, any_or_all, as_time, compare, truth
from planward.contracts.cel.functions import Opaque, Unsigned, call, call_method, exact_duration, in_library, type_name
from planward.contracts.cel.numbers import JoinedNumerals, Text, compute, is_number, is_numeral, number
from planward.contracts.cel.results import as_json, as_text
from planward.contracts.cel.syntax import TYPE_NAMES, Node, Source, parse, split_path
from planward.contracts.errors import quoted
from planward.contracts.values import Json

_LOOPS = ("all", "exists", "exists_one", "existsOne", "filter", "map")
_INDEXES_KEPT = 16

# What becomes of the remainder when an integer is divided by an integer. CEL drops it, which would spoil the
# rounding in `round(cents * 25 / 100)`, and would change a value that is passed on without a word.
_Remainder = Literal["drop", "keep", "refuse"]
_REMAINDER_INSIDE: dict[str, _Remainder] = {"int": "drop", "uint": "drop", "round": "keep"}


class _Absent(ValueError):
    """A map has no such key, or a list no such item."""


class _Run:
    """The variables and caches of one evaluation."""

    def __init__(self, variables: Mapping[str, Json], strict: bool) -> None:
        self.strict = strict
        self.remainder: _Remainder = "refuse" if strict else "drop"
        self.variables = {name: Opaque(name) for name in TYPE_NAMES} | dict(variables)
        self._indexes: dict[int, Index] = {}

    def index(self, items: Collection[Any]) -> Index:
        """Kept, so that `in` inside a loop reads a list once. An index holds its list, whose id is thus not reused."""
        known = self._indexes.pop(id(items), None)
        index = self._indexes[id(items)] = known or Index(items)
        if len(self._indexes) > _INDEXES_KEPT:
            del self._indexes[next(iter(self._indexes))]
        return index


_Value = Callable[[_Run], Any]
_Step = Callable[[_Run, Any], Any]


@lru_cache(maxsize=1024)
def program(source: Source) -> Callable[[Mapping[str, Json]], Json]:
    value = _value(parse(source.text))
    return lambda variables: as_json(value(_Run(variables, source.strict)), source.strict)


def _value(node: Node) -> _Value:
    if node.kind == "chain":
        return partial(_follow, _value(node.parts[0]), [_step(part) for part in node.parts[1:]])
    if (node.kind, node.text, len(node.parts)) == ("call", "has", 1):
        *path, field = node.parts[0].parts
        return _value(Node("chain", parts=(*path, Node("has", field.text))))
    if (node.kind, node.text) == ("call", "default") and len(node.parts) > 1:
        return partial(_default, list(map(_or_null, node.parts[:-1])), _value(node.parts[-1]))
    text, parts = node.text, list(map(_value, node.parts))
    match node.kind:
        case "literal":
            constant = _literal(text)
            return lambda run: constant
        case "name":
            return partial(_variable, text)
        case "list":
            return lambda run: [part(run) for part in parts]
        case "map":
            return lambda run: _map([part(run) for part in parts])
        case "logic":
            return lambda run: any_or_all(text == "||", lambda part: part(run), parts)
        case "choice":
            return lambda run: parts[1 if truth(parts[0](run)) else 2](run)
        case _:
            return partial(_call, text, parts)


def _step(node: Node) -> _Step:
    text, parts = node.text, list(map(_value, node.parts))
    match node.kind, text:
        case "field", _:
            return lambda run, target: _field(target, text)
        case "has", _:
            return lambda run, target: text in _fields(target, text)
        case "method", _ if text in _LOOPS and (len(parts) == 2 or (text, len(parts)) == ("map", 3)):
            return partial(_loop, text, node.parts[0].text, parts[1:])
        case "method", "join" | "max" | "min" | "sum":
            return lambda run, target: AGGREGATES[text](target, *(part(run) for part in parts))
        case "method", _:
            return lambda run, target: call_method(text, target, *(part(run) for part in parts))
        case "unary", "!":
            return lambda run, operand: not truth(operand)
        case "unary", _:
            return lambda run, operand: _negative(operand)
        case _, "[]":
            return lambda run, target: _item(run, target, parts[0](run))
        case _, "in":
            return lambda run, left: run.index(_collection("in", parts[0](run))).has(left)
        case _, "!=":
            return lambda run, left: not compare("==", left, parts[0](run))
        case _, "/":
            return lambda run, left: _divide(run, left, parts[0](run))
        case _, "+":
            return lambda run, left: _add(run, left, parts[0](run))
        case _:
            operate = compare if text in COMPARISONS else _arithmetic
            return lambda run, left: operate(text, left, parts[0](run))


def _call(name: str, parts: list[_Value], run: _Run) -> Any:
    outer = run.remainder
    run.remainder = _REMAINDER_INSIDE.get(name, outer)
    try:
        arguments = [part(run) for part in parts]
    finally:
        run.remainder = outer
    match name, arguments:
        case "default", _:
            raise ValueError("default takes a value, and what to use if that is missing or null.")
        case "duration", [value] if run.strict:
            return exact_duration(value)
        case "string", [Fraction() as value] if run.strict:
            return as_text(value)
    return AGGREGATES[name](*arguments) if name in AGGREGATES else call(name, *arguments)


def _default(choices: list[_Value], last: _Value, run: _Run) -> Any:
    for choice in choices:
        if (value := choice(run)) is not None:
            return value
    return last(run)


def _or_null(node: Node) -> _Value:
    """Null if the value itself is missing. What is missing inside a computation, such as a sum, is still an error."""
    first, path = split_path(node)
    start, keys = _value(first), list(map(_value, path))

    def follow(run: _Run) -> Any:
        value = run.variables.get(first.text) if first.kind == "name" else start(run)
        for key in keys:
            if value is not None:
                target, name, value = value, key(run), None
                with suppress(_Absent):
                    value = _item(run, target, name)
        return value

    return follow


def _follow(first: _Value, steps: list[_Step], run: _Run) -> Any:
    value = first(run)
    for step in steps:
        value = step(run, value)
    return value


def _literal(text: str) -> Any:
    if text.isdigit():
        return int(text)
    if is_numeral(text):
        return call("double", text)
    value = in_library(text.replace("{", "{{").replace("}", "}}"))
    return Unsigned(value) if text[0].isdigit() and text[-1] in "uU" else value


def _variable(name: str, run: _Run) -> Any:
    if name not in run.variables:
        raise ValueError(f"'{name}' has no value.")
    return run.variables[name]


def _map(entries: list[list[Any]]) -> dict[Any, Any]:
    for key, _ in entries:
        if not isinstance(key, (str, int)):
            raise ValueError("a map's key must be text, an integer, true or false.")
    return dict(entries)


def _fields(target: Any, name: str) -> Mapping[Any, Any]:
    if not isinstance(target, (dict, Mapping)):
        raise ValueError(f"only a map can have the field {quoted(name)}, and this is {type_name(target)}.")
    return target


def _field(target: Any, name: str) -> Any:
    if name not in _fields(target, name):
        raise ValueError(f"a map has no {quoted(name)}. Use default(….{name}, …), or has(….{name}).")
    return target[name]


def _collection(operation: str, value: Any) -> Collection[Any]:
    if not isinstance(value, (list, tuple, Mapping)):
        raise ValueError(f"{operation} needs a list or a map, and got {type_name(value)}.")
    return value


def _item(run: _Run, target: Any, key: Any) -> Any:
    if not isinstance(_collection("[…]", target), Mapping):
        if isinstance(key, bool) or not isinstance(key, int):
            raise ValueError(f"a list's index must be an integer, and is {type_name(key)}. Use int().")
        if not 0 <= key < len(target):
            raise _Absent(f"a list of {len(target)} has no item {key}.")
        return target[key]
    if isinstance(key, str) and key in target:
        return target[key]
    keys = [other for other in run.index(target).near(key) if compare("==", key, other)]
    if not keys:
        raise _Absent(f"a map has no {quoted(as_json(key))}.")
    if len(keys) > 1:
        raise ValueError(f"a map has more than one {quoted(as_json(key))}.")
    return target[keys[0]]


def _loop(name: str, variable: str, bodies: list[_Value], run: _Run, target: Any) -> Any:
    items, outer = _collection(name, target), run.variables
    inner = run.variables = dict(outer)

    def of(item: Any, body: _Value = bodies[0]) -> Any:
        inner[variable] = item
        return body(run)

    try:
        if name in ("all", "exists"):
            return any_or_all(name == "exists", of, items)
        if name == "map":
            return [of(item, bodies[-1]) for item in items if len(bodies) == 1 or truth(of(item))]
        kept = [item for item in items if truth(of(item))]
        return kept if name == "filter" else len(kept) == 1
    finally:
        run.variables = outer


def _negative(value: Any) -> Any:
    return in_library("(duration('0s') - {})", value) if isinstance(value, TIMES) else _arithmetic("-", 0, value)


def _divide(run: _Run, left: Any, right: Any) -> Any:
    quotient = _arithmetic("/", left, right)
    if run.remainder == "drop" or not isinstance(quotient, int) or quotient * right == left:
        return quotient
    if run.remainder == "refuse":
        raise ValueError(
            "dividing two integers leaves a remainder. "
            "Write round(a / b) or round(a / b, 2) to round, int(a / b) to drop it, or double(a) / b to keep it."
        )
    return _arithmetic("/", call("double", left), right)


def _add(run: _Run, left: Any, right: Any) -> Any:
    total = _arithmetic("+", left, right)
    if run.strict and isinstance(total, JoinedNumerals) and not {Text, JoinedNumerals} & {type(left), type(right)}:
        raise ValueError(
            "+ has two texts that hold numbers. Write sum(a, b) to add them, or join([a, b]) to join them."
        )
    return total


def _arithmetic(symbol: str, left: Any, right: Any) -> Any:
    if type(left) is int and type(right) is int:
        return compute(symbol, left, right)
    if symbol == "+" and isinstance(left, str) and isinstance(right, str):
        if not (is_numeral(left) and is_numeral(right)):
            return JoinedNumerals(left + right) if isinstance(left, JoinedNumerals) else left + right
        if not (is_number(left) or is_number(right)) or isinstance(left, Text) or isinstance(right, Text):
            return JoinedNumerals(left + right)
    if symbol == "+" and any(isinstance(left, kind) and isinstance(right, kind) for kind in (bytes, (list, tuple))):
        return left + right if isinstance(left, bytes) else [*left, *right]
    if isinstance(left, TIMES) or isinstance(right, TIMES):
        return in_library(f"({{}} {symbol} {{}})", as_time(left), as_time(right))
    first, second = number(left), number(right)
    if first is None or second is None:
        remedy = " To make text, use string() or join." if symbol == "+" and str in (type(left), type(right)) else ""
        remedy = " Use default(…)." if left is None or right is None else remedy
        raise ValueError(f"{symbol} cannot be applied to {type_name(left)} and {type_name(right)}.{remedy}")
    return compute(symbol, first, second)
