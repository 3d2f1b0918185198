"""Makes a conversation acceptable to a provider, whatever the model wrote earlier in it."""

import json
import re
from itertools import count
from typing import Any

from planward.payloads import parse_reply

_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_CHOICES = ("allOf", "anyOf", "oneOf")


def presentable(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The messages with none blank, and each call with a unique id, a legal name and an object as its arguments.

    One mistake of the model's would otherwise have every later request of the turn refused.
    """
    shown: list[dict[str, Any]] = []
    taken: set[str] = set()
    unanswered: dict[str, list[str]] = {}  # by the model's own id, which it may have used twice in one reply
    for message in messages:
        calls = []
        for call in message.get("calls") or ():
            calls.append(_call(call, taken))
            unanswered.setdefault(call["id"], []).append(calls[-1]["id"])
        text = _encodable(message["content"])
        text = text if text.strip() else "" if calls else "(empty)"
        shown.append({"role": message["role"], "content": text, "calls": calls})
        if message["role"] == "tool":
            shown[-1]["call_id"] = unanswered[message["call_id"]].pop(0)
    return shown


def object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """As providers want it: with a type and properties, and no choice at its top. Calls are checked by the original."""
    properties: dict[str, Any] = {}
    for member in (member for key in _CHOICES for member in schema.get(key, ()) if isinstance(member, dict)):
        for name, field in object_schema(member)["properties"].items():
            properties[name] = field if properties.get(name, field) == field else {"anyOf": [properties[name], field]}
    rest = {key: value for key, value in schema.items() if key not in (*_CHOICES, "not", "enum")}
    return {"type": "object"} | rest | {"properties": properties | schema.get("properties", {})}


def _call(call: dict[str, str], taken: set[str]) -> dict[str, str]:
    call_id = call["id"]
    if call_id in taken or not _ID.fullmatch(call_id):
        call_id = next(spare for number in count(len(taken)) if (spare := f"call{number:05}") not in taken)
    taken.add(call_id)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call["name"].replace(".", "__"))[:64] or "unnamed"
    return call | {"id": call_id, "name": name, "arguments": _as_object(_encodable(call["arguments"]))}


def _as_object(arguments: str) -> str:
    try:
        parsed = json.loads(arguments or "{}")
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()  # Python reads more than it can send
        parse_reply(arguments or "{}")  # it refuses two values for one name
    except (ValueError, RecursionError):
        parsed = None
    return (arguments or "{}") if isinstance(parsed, dict) else json.dumps({"invalid_arguments": arguments})


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
