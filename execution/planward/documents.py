"""Reading plans and configurations from files: JSON, JSON Lines or YAML 1.2, told apart by their content."""

import codecs
import json
import re
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.values import STRICT_JSON, Json

MAX_YAML_NODES = 2_000_000  # with aliases expanded

_BLANK = re.compile(r"\s*")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STARTS_AS_JSON = re.compile(rf"(?:\s|{_COMMENT})*+(?:[\[{{](?:\s|{_COMMENT})*+)++[\"']")
# Each finds what JSON forbids in its group. The other branches step over what must stay.
_EXTRAS = (
    re.compile(rf"{_STRING}|({_COMMENT})|/\*(?s:.*)"),
    re.compile(rf"{_STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])"),
)
_NO_BREAK_SPACE = "It has a no-break space. Type a plain space, or put the text in quotes"
_BYTE_ORDER_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Document:
    source: str  # the file, and the line too where the file has several documents
    data: Json


class _Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def read_documents(path: str | Path, code: str) -> list[Document]:
    """The documents of a file, or of standard input for `-`. A fault is a PlanwardError with `code`."""
    name = "<stdin>" if path == "-" else str(path)
    try:
        raw = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise PlanwardError(code, f"{name}: {error.strerror}.") from None
    try:
        found = _parse(_decode(raw))
    except _Unreadable as error:
        raise PlanwardError(code, f"{name}:{error.line}: {error.cause}") from None
    except RecursionError:
        raise PlanwardError(code, f"{name}: It is nested too deeply.") from None
    return [Document(f"{name}:{line}" if len(found) > 1 else name, data) for line, data in found]


def _decode(raw: bytes) -> str:
    try:
        return re.sub(r"\r\n?", "\n", raw.decode(_BYTE_ORDER_MARKS.get(raw[:2], "utf-8-sig")))
    except UnicodeDecodeError as error:
        raise _Unreadable(raw.count(b"\n", 0, error.start) + 1, "It is not UTF-8 text. Save it as UTF-8.") from None


def _parse(text: str) -> list[tuple[int, Json]]:
    text = _unfenced(text)
    # Broken JSON is never tried as YAML, which would read `{"a": 1, "b"}` or Python's `{'a': None}` as something.
    if not _STARTS_AS_JSON.match(text):
        return list(_yaml_documents(text))
    try:
        return list(_json_documents(text))
    except _Unreadable:
        for extra in _EXTRAS:  # blanked and not removed, so that lines and columns stay true
            text = extra.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)
        return list(_json_documents(text))


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _unfenced(text: str) -> str:
    """What is inside a Markdown code fence, on the same lines. Words around it may qualify it, so they are refused."""
    fences = list(_FENCE.finditer(text))
    if not fences:
        return text
    line = _line_at(text, fences[0].start())
    if len(fences) == 1:
        raise _Unreadable(line, "This code fence is never closed, so the file may be cut off.")
    opening, closing = fences[:2]
    if (text[: opening.start()] + text[closing.start() :].lstrip("`")).strip():
        raise _Unreadable(line, "There is text outside this code fence. Keep only what is inside it.")
    return "\n" * (line - 1) + text[opening.end() : closing.start()]


def _json_documents(text: str) -> Iterator[tuple[int, Json]]:
    decoder = STRICT_JSON
    counted = position = 0
    line = 1
    while (blank := _BLANK.match(text, position)) and (position := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        try:
            data, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cut_off = re.fullmatch(r'"[^"\n]*|[\w.+-]*', text[error.pos :].strip()) and error.pos > position
            cause = "The file ends in the middle of a value" if cut_off else error.msg.removesuffix(" at")
            raise _Unreadable(error.lineno, f"It is not valid JSON: {cause} (column {error.colno}).") from None
        except ValueError as error:
            raise _Unreadable(_line_of_refusal(decoder, text, position), f"{error}.") from None
        yield line, data


def _line_of_refusal(decoder: json.JSONDecoder, text: str, start: int) -> int:
    """The decoder's hooks are told no position, so find the shortest text that they refuse."""

    def refused(end: int) -> bool:
        try:
            decoder.raw_decode(text[:end], start)
        except ValueError as error:
            return not isinstance(error, json.JSONDecodeError)
        return False

    return _line_at(text, bisect_left(range(len(text)), True, start, key=refused) - 1)


class _JsonConstructor(SafeConstructor):
    """Builds only what JSON has, and never guesses."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_number(self, node: ScalarNode) -> Any:
        if re.match(r"[-+]?0\d", node.value):
            _refuse(node, f"{node.value} starts with a zero. Put it in quotes if it is text, or drop the zero")
        if re.search("_|0b", node.value) and not node.value.startswith("0x"):
            return node.value  # only YAML 1.1 has such numbers
        return self.construct_yaml_int(node) if str(node.tag).endswith("int") else self.construct_yaml_float(node)

    def construct_text(self, node: ScalarNode) -> Any:
        # YAML takes a no-break space for a letter, so one in place of indentation or after a key changes the shape.
        if not node.style and re.match(r"(?:\S*:|-)?\xa0", node.value):
            _refuse(node, _NO_BREAK_SPACE)
        return self.construct_scalar(node)


for _tag in ("int", "float"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonConstructor.construct_number)
for _tag in ("str", "timestamp", "value", "merge"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonConstructor.construct_text)


def _refuse(node: Node, cause: str) -> NoReturn:
    raise ConstructorError(problem=cause, problem_mark=node.start_mark)


def _check_keys(mapping: MappingNode) -> None:
    """The library misses a repeated key in a mapping that has a `<<` merge."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            _refuse(key, "A key must be text. Put a value that starts with { or [ in quotes")
        if key.value in seen:
            _refuse(key, f"The key {quoted(key.value)} appears twice in one object")
        seen.add(key.value)


def _yaml_documents(text: str) -> Iterator[tuple[int, Json]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    yaml.composer.warn_double_anchors = False
    line = 1
    try:
        for node in yaml.compose_all(text):
            line = node.start_mark.line + 1
            if _expanded_size(node, {}) > MAX_YAML_NODES:
                raise _Unreadable(line, f"Its aliases expand past {MAX_YAML_NODES:,} values.")
            if (data := yaml.constructor.construct_document(node)) is not None:
                yield line, data
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        cause = f"It has the control character U+{error.character:04X}. Save it as UTF-8 text."
        raise _Unreadable(_line_at(text, error.position), cause) from None
    except (ValueError, LookupError, TypeError, OverflowError, AssertionError):  # the library lets these through
        cause = "It is not valid YAML: a tag, an escape, a number or a directive in this document cannot be read."
        raise _Unreadable(line, cause) from None


def _explained(error: MarkedYAMLError, text: str) -> _Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause, lines = str(error.problem), text.split("\n")
    if not isinstance(error, ConstructorError):
        # The parser stumbles on these up to two lines late, and does not name them.
        for number, written in list(enumerate(lines, 1))[max(line - 3, 0) : line]:
            if re.search(r"(?:^ *-?|:)\xa0", written):
                return _Unreadable(number, f"It is not valid YAML: {_NO_BREAK_SPACE}.")
            if number == line and re.match(r" *\t", written):
                cause = "It is indented with a tab. Use spaces"
            elif number == line and "but got '{'" in cause and "${" in written:
                cause = "Inside {…} or […], put a reference in quotes"
    return _Unreadable(line, f"It is not valid YAML: {cause}.")


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    """Keys are checked on the way, since this visits each mapping once and before any merge."""
    if id(node) not in sizes:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            _check_keys(node)
            children = [value for _, value in node.value]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]
