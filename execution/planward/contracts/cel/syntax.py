"""The syntax tree of an expression that the `cel` library has already accepted."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

STRING = re.compile(
    r"""
    //[^\n]*
    | (?<![\w])[bB]?[rR](?:\'{3}.*?\'{3}|\"{3}.*?\"{3}|'[^']*'|"[^"]*")
    | \'{3}(?:[^\\]|\\.)*?\'{3} | \"{3}(?:[^\\]|\\.)*?\"{3} | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*"
    """,
    re.VERBOSE | re.DOTALL,
)
_TOKEN = re.compile(
    rf"[bB]?(?:{STRING.pattern}) | 0x\w+ | \d*\.?\d+(?:[eE][-+]?\d+)?[uU]? | \w+ | [<>=!]= | && | \|\| | \S",
    STRING.flags,
)
TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "string", "type", "uint"}
_PRECEDENCE = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))


class Node(NamedTuple):
    """A `chain` is a first value and the steps applied to it in turn, so a long sum makes no deep tree."""

    kind: str
    text: str = ""
    parts: tuple["Node", ...] = ()


class Source(NamedTuple):
    """A `strict` one's value will be passed on, so what would round it or could be read in two ways is an error."""

    text: str
    strict: bool = False


def parse(source: str) -> Node:
    parser = _Parser(source)
    tree = parser.expression()
    parser.expect("")
    return tree


def split_path(node: Node) -> tuple[Node, list[Node]]:
    """A value, and the fields and indexes that it ends with: `f(a).b[0]` is `f(a)`, and `'b'` and `0`."""
    if node.kind != "chain":
        return node, []
    first, *steps = node.parts
    keys: list[Node] = []
    while steps and (steps[-1].kind == "field" or steps[-1].text == "[]"):
        step = steps.pop()
        keys.insert(0, step.parts[0] if step.parts else Node("literal", f"'{step.text}'"))
    start, earlier = (_chain(first, steps), []) if steps else split_path(first)
    return start, earlier + keys


def defaulted_names(node: Node) -> Iterator[str]:
    """The variables that `default` allows to have no value."""
    if (node.kind, node.text) == ("call", "default"):
        starts = (split_path(choice)[0] for choice in node.parts[:-1])
        yield from (start.text for start in starts if start.kind == "name")
    for part in node.parts:
        yield from defaulted_names(part)


def _chain(first: Node, steps: list[Node]) -> Node:
    return Node("chain", parts=(first, *steps)) if steps else first


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = deque([*(token for token in _TOKEN.findall(source) if not token.startswith("//")), ""])

    def _take(self, *wanted: str) -> str | None:
        return self._tokens.popleft() if self._tokens[0] in wanted else None

    def expect(self, token: str) -> None:
        if self._take(token) is None:
            raise ValueError(f"{self._tokens[0]} is not expected.")

    def expression(self) -> Node:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        then = self._binary(0)
        self.expect(":")
        return Node("choice", parts=(condition, then, self.expression()))

    def _binary(self, level: int) -> Node:
        if level == len(_PRECEDENCE):
            return self._unary()
        first, steps = self._binary(level + 1), []
        while symbol := self._take(*_PRECEDENCE[level]):
            steps.append(Node("binary", symbol, (self._binary(level + 1),)))
        if steps and steps[0].text in ("||", "&&"):
            return Node("logic", steps[0].text, (first, *(step.parts[0] for step in steps)))
        return _chain(first, steps)

    def _unary(self) -> Node:
        prefixes, steps = [], []
        while symbol := self._take("!", "-"):
            prefixes.append(Node("unary", symbol))
        first = self._primary()
        while symbol := self._take(".", "["):
            if symbol == "[":
                steps.append(Node("binary", "[]", (self.expression(),)))
                self.expect("]")
            else:
                name = self._tokens.popleft()
                steps.append(Node("method", name, self._arguments()) if self._take("(") else Node("field", name))
        return _chain(first, steps + prefixes[::-1])

    def _primary(self) -> Node:
        token = self._tokens.popleft()
        if token == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if token == "[":
            return Node("list", parts=self._until("]", self.expression))
        if token == "{":
            return Node("map", parts=self._until("}", self._entry))
        if not token.isidentifier() or token in ("true", "false", "null"):
            return Node("literal", token)
        return Node("call", token, self._arguments()) if self._take("(") else Node("name", token)

    def _arguments(self) -> tuple[Node, ...]:
        return self._until(")", self.expression)

    def _entry(self) -> Node:
        key = self.expression()
        self.expect(":")
        return Node("list", parts=(key, self.expression()))

    def _until(self, closing: str, read: Callable[[], Node]) -> tuple[Node, ...]:
        items = []
        while not self._take(closing):
            if not self._take(","):
                items.append(read())
        return tuple(items)
