"""The one path of every call: what is checked before the intent, the call itself, and what is made of its reply."""

import inspect
import json
import logging
import math
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import date
from itertools import islice
from typing import Any, cast

from pydantic import BaseModel

from planward.contracts.conditions import BadCondition, expression
from planward.contracts.durations import LONGEST
from planward.contracts.errors import NoEffect, Problem
from planward.contracts.plan import ExecutionPlan
from planward.contracts.policy import Lookup, Verify
from planward.contracts.references import Scope, as_text, resolve
from planward.contracts.soundness import in_plan_order, unsound
from planward.contracts.values import MAX_OUTPUT_BYTES, Json, encode, json_problems
from planward.machine.events import Accepted, Purpose
from planward.machine.facts import Facts
from planward.machine.ports import Call, Outcome, OutcomeKind, Refusal
from planward.tools.declaration import Tool, ToolContext
from planward.tools.preflight import preflight
from planward.tools.redaction import Redactor
from planward.tools.registry import Registry

log = logging.getLogger(__name__)

MAX_MESSAGE = 2000


class Gate:
    def __init__(self, registry: Registry, redact: Redactor) -> None:
        self.registry, self._redact = registry, redact

    def examine(self, plan: ExecutionPlan, today: date) -> Accepted:
        found = preflight(plan, self.registry, today)
        if problems := in_plan_order([*unsound(plan), *found.problems]):
            raise Refusal("invalid_plan", "\n".join(map(str, problems)))
        for warning in found.warnings:
            log.warning("%s", warning)
        return Accepted(found.pins, tuple(found.warnings))

    def facts(self, tool: str) -> Facts | None:
        return self.registry.facts(tool)

    def admit(self, tool: str, args: Json) -> None:
        self._check_arguments(tool, args)

    def operator_key(self, tool: str, args: Json) -> str | None:
        template = self.registry[tool].policy.idempotency_key
        if template is None:
            return None
        # Sorted, or a re-plan that lists an object's fields in another order would name another effect.
        return as_text(resolve(template, {"args": json.loads(encode(args, sort_keys=True))}))

    def follow_up(self, tool: str, purpose: Purpose, scope: Scope) -> Json:
        companion = self.registry[tool].companions()[purpose]
        args = resolve(companion.args, scope)
        self._check_arguments(companion.tool, args)
        return args

    def perform(self, call: Call, deadline: float, wait_for: Callable[[Awaitable[Any]], Any]) -> Outcome:
        """Make the call. Whatever the tool does, this returns an outcome. `wait_for` runs an async tool to its end."""
        context = ToolContext(
            plan_id=call.plan_id,
            step_id=call.step_id,
            attempt=call.intent.attempt,
            idempotency_key=call.intent.key or call.scope.get("key", ""),
            effect=call.intent.effect,
            deadline=deadline,
        )
        tool = self.registry[call.intent.tool].tool
        try:
            reply = tool.call(tool.input.load(call.args), context)
            outcome = _judge_reply(tool, wait_for(reply) if inspect.isawaitable(reply) else reply)
        except BaseException as error:  # a tool's SystemExit must not end the worker
            outcome = _judge_error(error)
            if outcome.kind == "error":
                log.debug("%s raised:\n%s", call.intent.tool, self._redact(traceback.format_exc()))
        subject = self.registry[call.subject]
        try:
            match subject.companions().get(call.intent.purpose):
                case Lookup() as lookup:
                    outcome = _judge_lookup(lookup, subject.tool, outcome, call.scope)
                case Verify() as verify:
                    outcome = _judge_verification(verify, outcome, call.scope)
        except BadCondition as error:
            outcome = Outcome("ambiguous" if call.intent.purpose == "lookup" else "unmet", message=str(error))
        message = self._redact(outcome.message)[:MAX_MESSAGE].encode(errors="replace").decode()
        return replace(outcome, message=message, output=self._redact(outcome.output))

    def _check_arguments(self, tool: str, args: Json) -> None:
        problems = list(json_problems(args)) or list(self.registry[tool].tool.input.violations(args))
        if problems:
            raise Refusal("invalid_args", _summary([problem.under("args") for problem in problems]))


def _judge_error(error: BaseException) -> Outcome:
    try:
        message = str(error)
    except Exception:
        message = ""
    wait = getattr(error, "retry_after", None)
    wait = min(wait, LONGEST.total_seconds()) if isinstance(wait, int | float) and not math.isnan(wait) else 0
    if isinstance(error, NoEffect):
        return Outcome(cast(OutcomeKind, error.kind), message=message or type(error).__name__, retry_after=wait)
    kind: OutcomeKind = "timeout" if isinstance(error, TimeoutError) else "error"
    return Outcome(kind, message=f"{type(error).__name__}: {message}".removesuffix(": "), retry_after=wait)


def _judge_reply(tool: Tool, reply: object) -> Outcome:
    try:
        output = reply.model_dump(mode="json", by_alias=True, warnings=False) if isinstance(reply, BaseModel) else reply
    except Exception as error:
        return Outcome("invalid_output", message=f"The reply cannot be written as JSON: {type(error).__name__}.")
    if problems := list(islice(json_problems(output), 10)):
        return Outcome("invalid_output", message=_summary([problem.under("output") for problem in problems]))
    if (size := len(encode(output).encode())) > MAX_OUTPUT_BYTES:
        return Outcome("invalid_output", message=f"The reply has {size:,} bytes. The limit is {MAX_OUTPUT_BYTES:,}.")
    # An instance of the output model was validated when it was made, and need not read back its own dump.
    if tool.output and not tool.output.describes(reply) and (violations := list(tool.output.violations(output))):
        return Outcome("invalid_output", output, _summary([violation.under("output") for violation in violations]))
    return Outcome("success", output)


def _judge_lookup(lookup: Lookup, subject: Tool, outcome: Outcome, scope: Scope) -> Outcome:
    if outcome.kind == "not_found" and not lookup.match:
        return Outcome("absent", message=outcome.message)
    if outcome.kind != "success":
        return outcome
    found = outcome.output
    if lookup.match:
        matches = expression(lookup.match).evaluate({**scope, "found": found})
        if not isinstance(matches, list):
            return Outcome("ambiguous", message="Its match did not give a list.")
        if len(matches) != 1:
            return Outcome("ambiguous" if matches else "absent", message=f"It found {len(matches)} matches.")
        [found] = matches
    elif not isinstance(found, dict):
        return Outcome("ambiguous", message="It gave no single object, and has no match to pick one with.")
    judged = _judge_reply(subject, found)
    return judged if judged.kind == "success" else replace(judged, kind="misfit")


def _judge_verification(verify: Verify, outcome: Outcome, scope: Scope) -> Outcome:
    if outcome.kind == "not_found":
        return Outcome("unmet", message=outcome.message)
    expected = verify.expect
    if outcome.kind == "success" and expected and not expression(expected).holds({**scope, "found": outcome.output}):
        return Outcome("unmet", message=f"{expected} is false.")
    return outcome


def _summary(problems: list[Problem]) -> str:
    return " ".join(map(str, problems[:10]))[:MAX_MESSAGE]
