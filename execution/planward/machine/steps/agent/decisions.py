"""A model's reply as decisions. What is malformed or cut off is never repaired: it could come out valid and wrong."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

from planward.contracts.agent import ANSWER, CAPTURE, DECLINE, FINISH, offered_as, path_in
from planward.contracts.values import STRICT_JSON, Json, json_problems, parse_json

MAX_CALLS = 16  # in one reply

_HOW = 'Call a tool, or answer with one JSON object: {"action": "<tool>", "args": {…}} or {"finish": true}.'
_HOW_TO_ANSWER = (
    'Call a tool, or write one JSON object: {"action": "<tool>", "args": {…}}, {"finish": true, "answer": …} or '
    '{"decline": true, "reason": "…"}.'
)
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
    capture: Json = None  # a path in the result


@dataclass(frozen=True)
class Finish:
    sources: Json = None  # in the last request: where each missing output is
    answer: tuple[Json, ...] = ()  # one or none, since null may be an answer


@dataclass(frozen=True)
class Decline:
    reason: str


@dataclass(frozen=True)
class Malformed:
    why: str


Decision: TypeAlias = Act | Finish | Decline | Malformed


def decisions_in(reply: dict[str, Json], *, may_answer: bool = False) -> list[Decision]:
    """One for each native call of the reply, or else one for its text. Unless it `may_answer`, `decline` is a tool."""
    calls = reply["calls"][:MAX_CALLS]
    if reply["stop"] != "done":
        return [Malformed(_UNUSABLE.get(reply["stop"], _UNUSABLE["blocked"]))] * max(1, len(calls))
    native = [_native(call, may_answer, reply.get("capturable", ())) for call in calls]
    return native or [_written(reply["text"], may_answer)]


def _native(call: dict[str, str], may_answer: bool, capturable: Collection[str]) -> Decision:
    """A native call has no place for `capture` but among its arguments, and a tool may have one of that name."""
    try:
        args = parse_json(call["arguments"].strip() or "{}")
    except ValueError as error:
        return Malformed(f"The arguments are not valid JSON: {error}.")
    fields = args if isinstance(args, dict) else {}
    if call["name"] == FINISH:
        return _finish(fields)
    if call["name"] == DECLINE and may_answer:
        return _decline(fields.get("reason"))
    return _act(call["name"], args, None, fields.pop(CAPTURE, None) if offered_as(call["name"]) in capturable else None)


def _written(text: str, may_answer: bool) -> Decision:
    how, endings = (_HOW_TO_ANSWER, {FINISH, DECLINE}) if may_answer else (_HOW, {FINISH})
    found, position = [], 0
    while start := _OBJECT.search(text, position):
        try:
            data, position = STRICT_JSON.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            return Malformed(f"Your JSON is not valid: {error}. {how}")
        found += [data] if data.keys() & {"action", *endings} else []
    if len(found) != 1:
        return Malformed(f"Your reply has {'more than one' if found else 'no'} decision. {how}")
    [data] = found
    action, args, flagged = data.get("action"), data.get("args"), {name for name in endings if data.get(name)}
    fields = (args if isinstance(args, dict) else {}) | data
    if isinstance(action, str) and action not in endings and not flagged:
        if "args" not in data and data.keys() - {"action", "save_as", CAPTURE, *endings}:  # or it would run with none
            return Malformed(f'Put the arguments in "args". {how}')
        return _act(action, {} if args is None else args, data.get("save_as"), data.get(CAPTURE))
    if (action == FINISH or (action is None and data.get(FINISH) is True)) and DECLINE not in flagged:
        return _finish(fields)
    if (action == DECLINE or (action is None and DECLINE in flagged)) and FINISH not in flagged:
        return _decline(fields.get("reason", data.get(DECLINE)))
    return Malformed(f"Your reply has no decision. {how}")


def _finish(fields: dict[str, Json]) -> Finish:
    usable = {name: fields[name] for name in ("sources", ANSWER) if name in fields}
    usable = {name: value for name, value in usable.items() if not any(json_problems({name: value}))}
    return Finish(usable.get("sources"), (usable[ANSWER],) if ANSWER in usable else ())


def _decline(reason: Json) -> Decision:
    if isinstance(reason, str) and reason.strip() and not any(json_problems(reason)):
        return Decline(reason.strip())
    return Malformed('To decline, give your "reason" as text.')


def _act(action: str, args: Json, save_as: Json, capture: Json) -> Decision:
    if not isinstance(args, dict) or any(json_problems([action, args, save_as, capture])):
        return Malformed("The arguments must be one JSON object.")
    if save_as is None and "save_as" in args:  # a native call has nowhere else to put it
        args, save_as = {name: value for name, value in args.items() if name != "save_as"}, args["save_as"]
    if not isinstance(save_as, str | None):
        return Malformed("save_as must be a name.")
    if capture is not None and not _is_a_path(capture):
        return Malformed("capture must be a path in the result, like lines[0].total.")
    return Act(action, args, save_as, capture or None)


def _is_a_path(capture: Json) -> bool:
    try:
        return isinstance(capture, str) and len(capture) <= 500 and bool(path_in(capture))
    except ValueError:
        return False
