"""An API description: reading it, following its references and listing its operations. A fault is a ValueError."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

from planward.payloads import ref_target

_METHODS = ("get", "head", "post", "put", "patch", "delete", "query")


class Listing(NamedTuple):
    name: str
    method: str
    path: str
    spec: dict[str, Any]
    shared: list[Any]
    """The parameters of all operations on the path."""


class Document:
    def __init__(self, file: Path) -> None:
        self.data = _read(file)
        version = self.data.get("openapi") or self.data.get("swagger") if isinstance(self.data, dict) else None
        if not (known := re.match(r"(2\.0|3\.[012])\b", str(version))):
            raise ValueError("It is not a Swagger 2.0 or OpenAPI 3.0, 3.1 or 3.2 document.")
        self.version = known[1]

    def listings(self) -> Iterator[Listing]:
        for path, item in self.data.get("paths", {}).items():
            if path.startswith("x-"):
                continue
            item = self.follow(item)
            operations = [(method, method.upper(), item[method]) for method in _METHODS if method in item]
            operations += ((name.lower(), name, spec) for name, spec in item.get("additionalOperations", {}).items())
            for word, method, spec in operations:
                words = re.findall(r"[A-Za-z0-9_.-]+", str(spec.get("operationId") or f"{word} {path}"))
                yield Listing("_".join(words), method, path, spec, item.get("parameters", []))

    def follow(self, node: Any) -> Any:
        """What the node stands for, at the end of any chain of references."""
        seen = set()
        while isinstance(node, dict) and "$ref" in node:
            if (reference := node["$ref"]) in seen:
                raise ValueError(f"The $ref {reference} leads only to itself.")
            seen.add(reference)
            node = self.at(reference)
        return node

    def at(self, reference: str) -> Any:
        own = self.data.get("$self", "")  # the document's URI, by which it may refer to itself
        address, pointer = urldefrag(reference)
        if (address and address != own and not (own and urljoin(own, address) == own)) or not pointer.startswith("/"):
            raise ValueError(f"The $ref {reference} is not a path in this file. Bundle the document into one file.")
        try:
            return ref_target(self.data, f"#{pointer}")
        except LookupError:
            raise ValueError(f"The $ref {reference} leads nowhere.") from None


def _read(file: Path) -> Any:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ValueError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError("It is not Unicode text. Save it as UTF-8.") from None
    try:
        return json.loads(text)
    except ValueError:
        return _from_yaml(text)


def _from_yaml(text: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class DatesAsText(SafeConstructor):
        pass

    for tag in ("timestamp", "value"):
        DatesAsText.add_constructor(f"tag:yaml.org,2002:{tag}", DatesAsText.construct_scalar)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = DatesAsText
    try:
        return json.loads(json.dumps(yaml.load(text)))  # which makes text of a key such as 200
    except YAMLError as error:
        where = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise ValueError(f"It is not valid JSON or YAML{where}.") from None
