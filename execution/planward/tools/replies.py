"""What a tool's reply or exception says about its call."""

import math
from dataclasses import replace
from itertools import islice
from typing import cast

from pydantic import BaseModel

from planward.contracts.conditions import expression
from planward.contracts.durations import LONGEST
from planward.contracts.errors import NoEffect, Problem
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.policy import Lookup, Verify
from planward.contracts.references import Scope
from planward.contracts.values import json_problems, size_of
from planward.machine.ports import Outcome, OutcomeKind
from planward.tools.declaration import Tool

MAX_MESSAGE = 2000


def judge_error(error: BaseException) -> Outcome:
    try:
        message = str(error)
    except Exception:
        message = ""
    wait = getattr(error, "retry_after", None)
    wait = min(wait, LONGEST.total_seconds()) if isinstance(wait, int | float) and not math.isnan(wait) else 0
    if isinstance(error, NoEffect):
        return Outcome(cast(OutcomeKind, error.kind), message=message or type(error).__name__, retry_after=wait)
    kind: OutcomeKind = "timeout" if isinstance(error, TimeoutError) else "error"
    message = f"{type(error).__name__}: {message}".removesuffix(": ")
    return Outcome(kind, message=message, retry_after=wait, cause=error)


def judge_reply(tool: Tool | None, reply: object, limits: Limits = DEFAULT_LIMITS) -> Outcome:
    """With no tool, it need only be JSON of a fit size."""
    try:
        output = reply.model_dump(mode="json", by_alias=True, warnings=False) if isinstance(reply, BaseModel) else reply
    except Exception as error:
        return Outcome("invalid_output", message=f"The reply cannot be written as JSON: {type(error).__name__}.")
    if problems := list(islice(json_problems(output, depth=limits.depth), 10)):
        return Outcome("invalid_output", message=summary([problem.under("output") for problem in problems]))
    if (size := size_of(output)) > limits.output_size:
        return Outcome("invalid_output", message=f"The reply has {size:,} bytes. {limits.stated('output_size')}")
    # An instance of the output model was validated when it was made, and need not read back its own dump.
    if (
        tool
        and tool.output
        and not tool.output.describes(reply)
        and (violations := list(tool.output.violations(output)))
    ):
        return Outcome("invalid_output", output, summary([violation.under("output") for violation in violations]))
    return Outcome("success", output)


def judge_lookup(lookup: Lookup, subject: Tool, outcome: Outcome, scope: Scope, limits: Limits) -> Outcome:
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
    judged = judge_reply(subject, found, limits)
    return judged if judged.kind == "success" else replace(judged, kind="misfit")


def judge_verification(verify: Verify, outcome: Outcome, scope: Scope) -> Outcome:
    if outcome.kind == "not_found":
        return Outcome("unmet", message=outcome.message)
    expected = verify.expect
    if outcome.kind == "success" and expected and not expression(expected).holds({**scope, "found": outcome.output}):
        return Outcome("unmet", message=f"{expected} is false.")
    return outcome


def summary(problems: list[Problem]) -> str:
    return " ".join(map(str, problems[:10]))[:MAX_MESSAGE]
