"""Reading plans and configurations from files: JSON, JSON Lines or YAML 1.2, told apart by their content."""

import codecs
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.values import Json

MAX_YAML_NODES = 2_000_000  # with aliases expanded

_BLANK = re.compile(r"\s*")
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


def parse_json(text: str | bytes) -> Json:
    """`json.loads` that refuses what is ambiguous, with a ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(_BYTE_ORDER_MARKS.get(raw[:2], "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _Unreadable(raw.count(b"\n", 0, error.start) + 1, "It is not UTF-8 text. Save it as UTF-8.") from None


def _parse(text: str) -> list[tuple[int, Json]]:
    # Broken JSON is never tried as YAML, which would read `{"a": 1, "b"}` or `"n": 1O` as something.
    return list(_json_documents(text) if re.match(r'\s*[\[{\s]*[\[{]\s*"', text) else _yaml_documents(text))


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {quoted(key)} appears twice in one object")
    return mapping


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _json_documents(text: str) -> Iterator[tuple[int, Json]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant)
    counted = position = 0
    line = 1
    while (blank := _BLANK.match(text, position)) and (position := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        try:
            data, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cut_off = not text[error.pos :].strip()
            cause = "The file ends in the middle of a value" if cut_off else error.msg.removesuffix(" at")
            raise _Unreadable(error.lineno, f"It is not valid JSON: {cause} (column {error.colno}).") from None
        except ValueError as error:
            raise _Unreadable(line, f"{error}.") from None
        yield line, data


class _JsonConstructor(SafeConstructor):
    """Builds only what JSON has, and never guesses."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        for key, _ in node.value:
            if isinstance(key, ScalarNode):
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_number(self, node: ScalarNode) -> Any:
        if re.match(r"[-+]?0\d", node.value):
            cause = f"{node.value} starts with a zero. Put it in quotes if it is text, or drop the zero"
            raise ConstructorError(problem=cause, problem_mark=node.start_mark)
        return self.construct_yaml_int(node) if "_" not in node.value else node.value


_JsonConstructor.add_constructor("tag:yaml.org,2002:int", _JsonConstructor.construct_number)
for _text in ("timestamp", "value"):
    _JsonConstructor.add_constructor(f"tag:yaml.org,2002:{_text}", SafeConstructor.construct_yaml_str)


def _yaml_documents(text: str) -> Iterator[tuple[int, Json]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    try:
        for node in yaml.compose_all(text):
            if _expanded_size(node, {}) > MAX_YAML_NODES:
                raise _Unreadable(node.start_mark.line + 1, f"Its aliases expand past {MAX_YAML_NODES:,} values.")
            if (data := yaml.constructor.construct_document(node)) is not None:
                yield node.start_mark.line + 1, data
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _Unreadable(line, f"It is not valid YAML: {str(error.problem).partition(' with value')[0]}.") from None
    except (YAMLError, ValueError) as error:
        raise _Unreadable(1, f"It is not valid YAML: {str(error).splitlines()[0]}.") from None


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [value for _, value in node.value]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]
