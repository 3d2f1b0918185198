"""Tools whose names, schemas and outputs are awkward for an MCP client."""

import os
from datetime import datetime

from pydantic import BaseModel

import planward

print("printed on import")
os.write(1, b"written on import\n")

ANYTHING = {"additionalProperties": True}
LONG = f"odd.{'very_' * 16}long"


class Tree(BaseModel):
    at: datetime  # with no zone, which JSON Schema's date-time must have
    children: list["Tree"] = []


@planward.tool("odd.tree", effect="read")
def tree(args: Tree) -> Tree:
    print("printed in a call")
    os.write(1, b"written in a call\n")
    return args


@planward.tool("odd.nothing")
def nothing(args: Tree) -> None:
    return None


def _named(name, **options):
    return planward.Tool(name, lambda args, ctx: args.get("give", name), effect="read", **{"input": ANYTHING} | options)


TOOLS = [
    *map(_named, ["odd.a.b", "odd.a__b", "odd.with-dash", "odd.has__two", LONG, f"{LONG}er"]),
    *(_named(f"many.tool_{number}") for number in range(300)),
    _named("odd.list", output={"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}),
    _named(
        "odd.loose",
        input={"properties": {"give": True, "never": False}},
        output={"properties": {"id": {"type": "string", "pattern": r"^(?P<id>\w+)$"}}},  # no JavaScript pattern
    ),
]
