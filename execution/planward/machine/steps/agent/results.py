"""An agent step's evidence: the outputs that come only from what its calls returned."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from planward.contracts.agent import Agent, OutputRule, path_in
from planward.contracts.references import resolve
from planward.contracts.values import Json, json_problems
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.transaction import Transaction
from planward.payloads import parse_reply


@dataclass(frozen=True)
class _Result:
    action: str  # as the plan writes it
    output: Json
    args: Json = None
    whole: "_Result | None" = None  # that the model has captured this from


def captured(output: Json, path: str) -> list[Json]:
    """What the text at the path holds, if there is text and it is JSON. It is a list of one, since that may be null."""
    with suppress(ValueError, RecursionError):
        text = path_in(path).read({"output": output})
        if isinstance(text, str) and not any(json_problems(data := parse_reply(text))):
            return [data]
    return []


class Results:
    def __init__(self, tx: Transaction, step: Job, agent: Agent) -> None:
        self._agent = agent
        self.calls: dict[int, _Result] = {}  # the successes, by the number that the model knows them by
        self._slots: dict[str, _Result] = {}
        for move in step.turn.moves:
            if isinstance(move, e.CallChosen) and (call := tx.state.jobs[move.call]).ending == "success":
                assert call.index is not None and call.step.tool
                result = _Result(call.step.tool, tx.value(call.output), tx.value(call.given))
                self._add(call.index + 1, result, move.save_as, move.capture)

    def outputs(self, pointers: Json = None) -> tuple[dict[str, Json], list[str]]:
        """The outputs that have a value, and why each other has none. `pointers` are the model's, for those only."""
        found, missing = {}, []
        for key in self._agent.keys:
            rule = self._agent.output_rules.get(key, OutputRule())
            try:
                found[key] = self._by_rule(key, rule)
            except ValueError as why:
                with suppress(ValueError):
                    found[key] = self._pointed_to(pointers.get(key) if isinstance(pointers, dict) else None, key, rule)
                missing += [] if key in found else [f"{key}: {why}"]
        return found, missing

    def _add(self, number: int, result: _Result, save_as: str | None, path: str | None) -> None:
        self.calls.pop(number, None)  # a repeat counts as the latest
        self.calls[number] = result
        if save_as and save_as not in self._agent.capture:
            self._slots[save_as] = result
            for data in captured(result.output, path) if path else ():
                # An argument that the tool has echoed is the model's own words.
                if path_in(path or "").read({"output": result.output}) not in result.args.values():
                    self._slots[save_as] = _Result(result.action, data, whole=result)
        for slot, capture in self._agent.capture.items():
            if self._is_of(result, capture.action):
                self._slots.pop(slot, None)
                for data in captured(result.output, capture.path):
                    self._slots[slot] = _Result(result.action, data)

    def _by_rule(self, key: str, rule: OutputRule) -> Json:
        if rule.path or rule.candidates or rule.template:
            with suppress(ValueError):  # so that the model's capture cannot give the plan's path another meaning
                return self._read(key, rule, lambda result: result.whole or result)
        return self._read(key, rule, lambda result: result)

    def _read(self, key: str, rule: OutputRule, view: Callable[[_Result], _Result]) -> Json:
        if rule.template is not None:
            scope: dict[str, Json] = {"slots": {slot: view(result).output for slot, result in self._slots.items()}}
            if rule.action or rule.slot or "${output" in rule.template:
                scope["output"] = view(self._source(key, rule)).output
            return resolve(rule.template, scope)
        return _part_of(view(self._source(key, rule)), rule)

    def _source(self, key: str, rule: OutputRule) -> _Result:
        if rule.action and not rule.slot:
            for result in reversed(self.calls.values()):
                if self._is_of(result, rule.action):
                    return result
            raise ValueError(f"{rule.action} has not succeeded yet.")
        slot = rule.slot or key
        if slot not in self._slots and (capture := self._agent.capture.get(slot)):
            raise ValueError(f"{capture.action} has not given JSON text in {capture.path or 'its output'} yet.")
        if slot not in self._slots:
            raise ValueError(f'No result has been saved with "save_as": "{slot}" yet.')
        if not self._is_of(self._slots[slot], rule.action):
            raise ValueError(f"The slot {slot} must hold a result of {rule.action}.")
        return self._slots[slot]

    def _pointed_to(self, pointer: Json, key: str, rule: OutputRule) -> Json:
        """The model names the result. It names the part too only where the rule does not, and never its own words."""
        match pointer:
            case {"call": int(number)} if number in self.calls and isinstance(path := pointer.get("path") or "", str):
                result = self.calls[number]
                pointable = rule.template is None and (rule.slot or key) not in self._agent.capture
                if pointable and self._is_of(result, rule.action):
                    if rule.path is not None or rule.candidates:
                        return _part_of(result, rule)
                    if (value := path_in(path).read({"output": result.output})) not in result.args.values():
                        return value
        raise ValueError("It points to nothing that the rule takes.")

    def _is_of(self, result: _Result, action: str | None) -> bool:
        return action is None or self._agent.action_named(action) == result.action


def _part_of(result: _Result, rule: OutputRule) -> Json:
    if not rule.candidates:
        return path_in(rule.path or "").read({"output": result.output})
    for path in rule.candidates:
        with suppress(ValueError):
            if (value := path_in(path).read({"output": result.output})) is not None:
                return value
    raise ValueError(f"The result of {result.action} has no value in {' or '.join(rule.candidates)}.")
