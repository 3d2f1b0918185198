"""Makes a conversation acceptable to a provider, whatever the model wrote earlier in it."""

import json
import re
from itertools import count
from typing import Any

from planward.payloads import parse_reply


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


def _call(call: dict[str, str], taken: set[str]) -> dict[str, str]:
    call_id = call.get("signed_id")
    if not call_id or call_id in taken:  # nine letters and digits suit every provider, and Mistral takes nothing else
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
