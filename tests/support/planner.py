"""A stand-in for a model in strict mode: it writes any instance of the schema, at random."""

import itertools
import random
import re

from planward.tools.schemas.choices import target

FIRST = {"id": "first", "wait_for": "go"}  # a step for references to name, whose output may be anything
REFERENCE = "${steps.first.output}"
_SAMPLES = ["30s", "2m", "12.50", "AB-12", "x-note", REFERENCE]
_FORMATS = {
    "date-time": "2031-03-31T17:00:00Z",
    "date": "2031-03-31",
    "time": "17:00:00Z",
    "duration": "PT8S",
    "email": "ida@example.com",
    "hostname": "example.com",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
    "uuid": "3e0c1f0a-8f5b-4a52-9d0e-6c3f1b2a4d5e",
}


class Planner:
    """It knows only what no schema can say: names differ, references point back, and conditions are CEL."""

    def __init__(self, schema, seed):
        self._schema, self._random, self._names = schema, random.Random(seed), itertools.count()
        self._refers = seed % 2  # a reference excuses the values around it from the check

    def plan(self):
        plan = self._write(self._schema, "")
        return plan | {"steps": [FIRST | {"_more": []}, *plan["steps"]]}

    def _write(self, node, field):
        if "$ref" in node:
            return self._write(target(self._schema, node["$ref"]), field)
        if "anyOf" in node:
            options = [one for one in node["anyOf"] if self._refers or one.get("$ref") != "#/$defs/reference"]
            return self._write(self._random.choice(options), field)
        if "const" in node or "enum" in node:
            return self._random.choice(node.get("enum") or [node["const"]])
        if node["type"] == "object":
            return {name: self._write(part, name) for name, part in node["properties"].items()}
        if node["type"] == "array":
            return self._list(node, field)
        if node["type"] == "string":
            return self._text(node, field)
        return self._random.choice(
            {"integer": [0, 7], "number": [2, 0.5], "boolean": [True, False]}.get(node["type"], [None])
        )

    def _list(self, node, field):
        count = 0 if field == "needs" else self._random.randint(node.get("minItems", 0), 4 if field == "_more" else 2)
        items = [self._write(node["items"], "") for _ in range(count)]
        if field != "_more":
            return items
        return list({item["name"] if item.keys() == {"name", "value"} else min(item): item for item in items}.values())

    def _text(self, node, field):
        if "format" in node:
            return _FORMATS[node["format"]]
        if node.get("pattern") == "^.+$":
            return "1 < 2"
        texts = [f"n{next(self._names)}", *_SAMPLES]
        return next(text for text in texts if re.search(node.get("pattern", ""), text))
