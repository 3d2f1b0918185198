"""Reading plans and configurations from files: JSON, JSON Lines or YAML 1.2, told apart by their content."""

import base64
import json
import math
import re
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.values import STRICT_JSON, Json, exact_float

_CHUNK = 1_000_000
_LONG_YAML = 10_000  # characters
_LET_THROUGH = (ValueError, LookupError, TypeError, OverflowError, AssertionError)  # by ruamel.yaml

_BLANK = re.compile(r"\s*")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_YAML_START = re.compile(r"^(?=---\s)", re.MULTILINE)
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STARTS_AS_JSON = re.compile(rf"(?:\s|{_COMMENT})*+(?:[\[{{](?:\s|{_COMMENT})*+)++[\"']")
# Each pattern's group captures something that JSON forbids. Its other branches skip text that must stay.
_EXTRAS = (
    re.compile(rf"{_STRING}|({_COMMENT})|/\*(?s:.*)"),
    re.compile(rf"{_STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])"),
)
_NO_BREAK_SPACE = "It has a no-break space. Type a plain space, or put the text in quotes"


@dataclass(frozen=True)
class Document:
    source: str  # the file, and the line too where the file has several documents
    data: Json


class _Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def read_documents(path: str | Path, code: str, limits: Limits = DEFAULT_LIMITS) -> list[Document]:
    """The documents of a file, or of standard input for `-`. A fault is a PlanwardError with `code`."""
    name = "<stdin>" if path == "-" else str(path)
    try:
        if len(raw := _read(path, limits.file_size)) > limits.file_size:
            raise PlanwardError(code, f"{name}: The file has too many bytes. {limits.stated('file_size')} Split it.")
        found = _parse(_decode(raw), limits)
        return [Document(f"{name}:{line}" if len(found) > 1 else name, data) for line, data in found]
    except OSError as error:
        raise PlanwardError(code, f"{name}: {error.strerror}.") from None
    except _Unreadable as error:
        raise PlanwardError(code, f"{name}:{error.line}: {error.cause}") from None
    except RecursionError:
        raise PlanwardError(code, f"{name}: It is nested too deeply.") from None
    except MemoryError:
        pass  # raise outside this block, to free the data that the traceback holds
    raise PlanwardError(code, f"{name}: There is not enough memory to read it. Split it.")


def _read(path: str | Path, most: int) -> bytes:
    """Up to a little past `most`, since a pipe does not tell its size."""
    raw = bytearray()
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
        while len(raw) <= most and (chunk := file.read(_CHUNK)):
            raw += chunk
    return bytes(raw)


def _decode(raw: bytes) -> str:
    encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        if error.reason in ("unexpected end of data", "truncated data") and error.start:
            raise _Unreadable(line, "It is not UTF-8 text, or it is cut off in the middle of a character.") from None
        raise _Unreadable(line, "It is not UTF-8 text. Save it as UTF-8.") from None
    # Files that were joined have a byte order mark at the start of each.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def _parse(text: str, limits: Limits) -> list[tuple[int, Json]]:
    text = _unfenced(text)
    # Broken JSON is never tried as YAML, which would read `{"a": 1, "b"}` or Python's `{'a': None}` as something.
    if not _STARTS_AS_JSON.match(text):
        return _yaml_documents(text, limits)
    try:
        return list(_json_documents(text))
    except _Unreadable:
        for extra in _EXTRAS:  # blanked and not removed, so that lines and columns stay true
            text = extra.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)
        return list(_json_documents(text))


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _unfenced(text: str) -> str:
    """What is inside a Markdown code fence, on the same lines. Text around it is refused: it may be a caveat."""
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
        if re.fullmatch(r"\+\d{7,}|0x\w{17,}", node.value):  # a phone number, or a hash or an address
            _refuse(node, f"{node.value[:70]} would become a plain number. Put it in quotes if it is text")
        if str(node.tag).endswith("int"):
            return self.construct_yaml_int(node)
        if not math.isfinite(number := self.construct_yaml_float(node)):
            _refuse(node, f"{node.value[:40]} is not a JSON number. Put it in quotes if it is text")
        try:
            return number if ":" in node.value else exact_float(node.value)  # YAML 1.1 has numbers in base 60
        except ValueError as error:
            _refuse(node, str(error))

    def construct_base64(self, node: ScalarNode) -> str:
        return base64.b64encode(self.construct_yaml_binary(node)).decode()

    def construct_text(self, node: ScalarNode) -> Any:
        # YAML takes a no-break space for a letter, so one in place of indentation or after a key changes the shape.
        if not node.style and re.match(r"(?:\S*:|-)?\xa0", node.value):
            _refuse(node, _NO_BREAK_SPACE)
        return self.construct_scalar(node)


for _tag in ("int", "float"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonConstructor.construct_number)
for _tag in ("str", "timestamp", "value", "merge"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _JsonConstructor.construct_text)
_JsonConstructor.add_constructor("tag:yaml.org,2002:binary", _JsonConstructor.construct_base64)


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


def _yaml_documents(text: str, limits: Limits) -> list[tuple[int, Json]]:
    line = 1
    for written in _YAML_START.split(text):  # the library is too slow to find this out by reading
        if len(written) > limits.yaml_size:
            size = f"This YAML document has {len(written):,} characters. {limits.stated('yaml_size')}"
            raise _Unreadable(line, f"{size} JSON may be larger.")
        line += written.count("\n")
    return (len(text) > _LONG_YAML and _read_quickly(text, limits)) or list(_read_exactly(text, limits))


def _ruamel() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    yaml.composer.warn_double_anchors = False
    return yaml


def _read_quickly(text: str, limits: Limits) -> list[tuple[int, Json]] | None:
    from planward import libyaml  # which takes longer to import than a short file does to read

    resolver, constructor = (yaml := _ruamel()).resolver, yaml.constructor

    def meaning(plain: str) -> Json:
        tag = resolver.resolve(ScalarNode, plain, (True, False))
        return constructor.construct_non_recursive_object(ScalarNode(tag, plain))

    try:
        return libyaml.read(text, meaning, limits.yaml_size + len(text))
    except (ConstructorError, *_LET_THROUGH):
        return None


def _read_exactly(text: str, limits: Limits) -> Iterator[tuple[int, Json]]:
    yaml, line, room = _ruamel(), 1, limits.yaml_size + len(text)
    try:
        for node in yaml.compose_all(text):
            line = node.start_mark.line + 1
            if (room := room - _expanded_size(node, {})) < 0:
                raise _Unreadable(line, f"Its aliases expand it by too many characters. {limits.stated('yaml_size')}")
            if (data := yaml.constructor.construct_document(node)) is not None:
                yield line, data
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        cause = f"It has the control character U+{error.character:04X}. Save it as UTF-8 text."
        raise _Unreadable(_line_at(text, error.position), cause) from None
    except _LET_THROUGH:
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
    """In characters. Keys are checked on the way, since this visits each mapping once and before any merge."""
    if id(node) not in sizes:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            _check_keys(node)
            children = [part for pair in node.value for part in pair]
        own = len(node.value) + 1 if isinstance(node, ScalarNode) else 2
        sizes[id(node)] = own + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]
