"""A model's reply as decisions. What is malformed or cut off is never repaired: it could come out valid and wrong."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from planward.contracts.agent import FINISH
from planward.contracts.values import STRICT_JSON, Json, json_problems, parse_json

MAX_CALLS = 16  # in one reply

_HOW = 'Call a tool, or answer with one JSON object: {"action": "<tool>", "args": {…}} or {"finish": true}.'
_OBJECT = re.compile(r'\{\s*"')
_UNUSABLE = {
    "cut_off": "Your reply was cut off, so none of it was used. Be brief.",
    "blocked": "Your reply was blocked, so none of it was used.",
}


@dataclass(frozen=True)
class Act:
    action: str
    args: dict[str, Json]
    save_as: Json = None


@dataclass(frozen=True)
class Finish:
    sources: Json = None  # in the last request: where each missing output is


@dataclass(frozen=True)
class Malformed:
    why: str


Decision: TypeAlias = Act | Finish | Malformed


def decisions_in(reply: dict[str, Json]) -> list[Decision]:
    """One for each native call of the reply, or else one for its text."""
    calls = reply["calls"][:MAX_CALLS]
    if reply["stop"] != "done":
        return [Malformed(_UNUSABLE.get(reply["stop"], _UNUSABLE["blocked"]))] * max(1, len(calls))
    return [_native(call) for call in calls] or [_written(reply["text"])]


def _native(call: dict[str, str]) -> Decision:
    try:
        args = parse_json(call["arguments"].strip() or "{}")
    except ValueError as error:
        return Malformed(f"The arguments are not valid JSON: {error}.")
    if call["name"] == FINISH:
        return _finish(args.get("sources") if isinstance(args, dict) else None)
    return _act(call["name"], args, None)


def _written(text: str) -> Decision:
    found, position = [], 0
    while start := _OBJECT.search(text, position):
        try:
            data, position = STRICT_JSON.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            return Malformed(f"Your JSON is not valid: {error}. {_HOW}")
        found += [data] if data.keys() & {"action", FINISH} else []
    match found:
        case [{"action": str(action)} as data] if action != FINISH and not data.get(FINISH):
            if "args" not in data and data.keys() - {"action", "save_as", FINISH}:  # or it would run with none
                return Malformed(f'Put the arguments in "args". {_HOW}')
            return _act(action, {} if data.get("args") is None else data["args"], data.get("save_as"))
        case [{"action": "finish"} as data] | [{"finish": True} as data] if data.get("action") in (None, FINISH):
            args = data.get("args")
            return _finish(data.get("sources") or (args.get("sources") if isinstance(args, dict) else None))
    return Malformed(f"Your reply has {'more than one' if found[1:] else 'no'} decision. {_HOW}")


def _finish(sources: Json) -> Finish:
    return Finish(None if any(json_problems(sources)) else sources)


def _act(action: str, args: Json, save_as: Json) -> Decision:
    if not isinstance(args, dict) or any(json_problems([action, args, save_as])):
        return Malformed("The arguments must be one JSON object.")
    if save_as is None and "save_as" in args:  # a native call has nowhere else to put it
        args, save_as = {name: value for name, value in args.items() if name != "save_as"}, args["save_as"]
    if not isinstance(save_as, str | None):
        return Malformed("save_as must be a name.")
    return Act(action, args, save_as)
