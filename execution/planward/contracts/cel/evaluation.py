"""Evaluating an expression. Each node of its tree becomes a function once, since loops run them many times."""

from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

from planward.contracts.cel.comparison import COMPARISONS, TIMES, Index, any_or_all, as_time, compare, truth
from planward.contracts.cel.functions import Opaque, Unsigned, call, call_method, in_library, type_name
from planward.contracts.cel.numbers import JoinedNumerals, Text, compute, is_number, is_numeral, json_number, number
from planward.contracts.cel.syntax import TYPE_NAMES, Node, parse
from planward.contracts.errors import quoted
from planward.contracts.values import Json

_LOOPS = ("all", "exists", "exists_one", "existsOne", "filter", "map")
_INDEXES_KEPT = 16


class _Run:
    """The caches of one evaluation."""

    def __init__(self, variables: Mapping[str, Json]) -> None:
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
def program(source: str) -> Callable[[Mapping[str, Json]], Json]:
    value = _value(parse(source))
    return lambda variables: _as_json(value(_Run(variables)))


def _as_json(value: Any) -> Json:
    if isinstance(value, (list, tuple)):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, (Mapping, bytes, *TIMES)):
        raise ValueError("its value is not JSON. Use string() on bytes, a timestamp, a duration or a map's key.")
    if isinstance(value, (Text, JoinedNumerals)):
        return str(value)
    if isinstance(value, Fraction):
        return json_number(value)
    return int(value) if isinstance(value, Unsigned) else value


def _value(node: Node) -> _Value:
    if node.kind == "chain":
        return partial(_follow, _value(node.parts[0]), [_step(part) for part in node.parts[1:]])
    if (node.kind, node.text, len(node.parts)) == ("call", "has", 1):
        *path, field = node.parts[0].parts
        return _value(Node("chain", parts=(*path, Node("has", field.text))))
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
            return lambda run: call(text, *(part(run) for part in parts))


def _step(node: Node) -> _Step:
    text, parts = node.text, list(map(_value, node.parts))
    match node.kind, text:
        case "field", _:
            return lambda run, target: _field(target, text)
        case "has", _:
            return lambda run, target: text in _fields(target, text)
        case "method", _ if text in _LOOPS and (len(parts) == 2 or (text, len(parts)) == ("map", 3)):
            return partial(_loop, text, node.parts[0].text, parts[1:])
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
        case _:
            operate = compare if text in COMPARISONS else _arithmetic
            return lambda run, left: operate(text, left, parts[0](run))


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
        raise ValueError(f"a map has no {quoted(name)}. Guard it with has(….{name}).")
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
            raise ValueError(f"a list of {len(target)} has no item {key}.")
        return target[key]
    if isinstance(key, str) and key in target:
        return target[key]
    keys = [other for other in run.index(target).near(key) if compare("==", key, other)]
    if len(keys) != 1:
        raise ValueError(f"a map has {'more than one' if keys else 'no'} {quoted(_as_json(key))}.")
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
    return in_library("(-{})", value) if isinstance(value, TIMES) else _arithmetic("-", 0, value)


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
        raise ValueError(f"{symbol} cannot be applied to {type_name(left)} and {type_name(right)}.")
    return compute(symbol, first, second)
