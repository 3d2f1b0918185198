"""What a tool's reply or exception says about its call."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import cast

from msgspec.structs import replace
from pydantic import BaseModel

from planward.contracts.conditions import BadCondition, expression
from planward.contracts.durations import LONGEST
from planward.contracts.errors import NoEffect, Problem
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.plan import Poll
from planward.contracts.policy import Lookup, Verify
from planward.contracts.references import Scope
from planward.contracts.values import Json, json_problems, size_of
from planward.machine.ports import Outcome, OutcomeKind, Refusal
from planward.payloads import Final, Prose, UnusableReply, found_nothing, has_redacted, is_blank, says_more
from planward.tools.declaration import Tool
from planward.tools.schemas import Invalid
from planward.tools.schemas.pydantic_json import dump

MAX_MESSAGE = 2000


def judge_error(error: BaseException) -> Outcome:
    try:
        message = str(error)
    except Exception:
        message = ""
    wait = getattr(error, "retry_after", None)
    wait = min(wait, LONGEST.total_seconds()) if isinstance(wait, int | float) and not math.isnan(wait) else 0
    if isinstance(error, UnusableReply):
        return Outcome("invalid_output", message=message)
    is_final = isinstance(error, Final)
    if isinstance(error, NoEffect):
        message = message or type(error).__name__
        return Outcome(cast(OutcomeKind, error.kind), message=message, retry_after=wait, is_final=is_final)
    kind: OutcomeKind = "timeout" if isinstance(error, TimeoutError) else "error"
    message = f"{type(error).__name__}: {message}".removesuffix(": ")
    return Outcome(kind, message=message, retry_after=wait, cause=error, is_final=is_final)


def judge_reply(tool: Tool | None, reply: object, limits: Limits = DEFAULT_LIMITS, *, legacy: bool = False) -> Outcome:
    """The outcome that a reply gives. With no tool, the reply need only be JSON within the size limit."""
    output = reply
    if isinstance(reply, BaseModel) or any(json_problems(reply)):  # it may hold such things as bytes and decimals
        try:
            output = dump(reply, legacy)
        except Exception as error:
            if isinstance(reply, BaseModel):
                message = f"The reply cannot be written as JSON: {type(error).__name__}."
                return Outcome("invalid_output", message=message)
    if problems := list(islice(json_problems(output, depth=limits.depth), 10)):
        return Outcome("invalid_output", message=summary([problem.under("output") for problem in problems]))
    if (size := size_of(output)) > limits.output_size:
        return Outcome("invalid_output", message=f"The reply has {size:,} bytes. {limits.stated('output_size')}")
    # An instance of the output model was validated when it was made, and need not read back its own dump.
    if not (tool and tool.output) or tool.output.describes(reply):
        return Outcome("success", output)
    try:
        completed = tool.output.as_output(output, legacy=legacy)
    except Invalid as invalid:
        return Outcome("invalid_output", output, summary([wrong.under("output") for wrong in invalid.violations]))
    return Outcome("success", output if completed is output or any(json_problems(completed)) else completed)


def judge_lookup(lookup: Lookup, outcome: Outcome, scope: Scope, judge_found: Callable[[Json], Outcome]) -> Outcome:
    if outcome.kind == "not_found" and not lookup.match:
        return Outcome("absent", message=outcome.message)
    if outcome.kind != "success":
        return outcome
    found = outcome.output
    if lookup.match:
        matches = expression(lookup.match).evaluate({**scope, "found": found})
        if not isinstance(matches, list):
            return Outcome("ambiguous", message="Its match did not give a list.")
        if not matches and says_more(found):
            return Outcome("ambiguous", message="It found no match in a page which says that there are more.")
        if not matches and has_redacted(found):
            return Outcome("ambiguous", message="It found no match in a reply that has had a credential taken out.")
        if len(matches) != 1:
            return Outcome("ambiguous" if matches else "absent", message=f"It found {len(matches)} matches.")
        [found] = matches
    elif isinstance(found, Prose):
        return Outcome("ambiguous", message="It answered in plain text, and has no match to judge that with.")
    elif not isinstance(found, dict) or is_blank(found):
        return Outcome("ambiguous", message="It gave no single object, and has no match to pick one with.")
    judged = judge_found(found)
    return judged if judged.kind == "success" else replace(judged, kind="misfit")


def judge_verification(verify: Verify, outcome: Outcome, scope: Scope) -> Outcome:
    if outcome.kind == "not_found":
        return Outcome("unmet", message=outcome.message)
    if outcome.kind != "success":
        return outcome
    with suppress(BadCondition):  # a field that tells of a failure may be missing until there is one
        if verify.fail_when and expression(verify.fail_when).holds({**scope, "found": outcome.output}):
            return Outcome("refuted", message=f"{verify.fail_when} is true.")
    if verify.expect and not expression(verify.expect).holds({**scope, "found": outcome.output}):
        return Outcome("unmet", message=f"{verify.expect} is false.")
    if not verify.expect and found_nothing(outcome.output):
        return Outcome("unmet", message="The read gave an empty list.")
    return outcome


def judge_poll(poll: Poll, outcome: Outcome, holds: Callable[[str], bool]) -> Outcome:
    """What has only just been started may not be found yet, and may lack the fields that it will have."""
    if outcome.kind == "not_found":
        return replace(outcome, kind="unmet")
    if outcome.kind != "success":
        return outcome
    with suppress(Refusal):
        if poll.fail_when and holds(poll.fail_when):
            return Outcome("refuted", message=f"{poll.fail_when} is true.")
    try:
        return outcome if holds(poll.until) else Outcome("unmet", message=f"{poll.until} is false.")
    except Refusal as refusal:
        return Outcome("unmet", message=str(refusal))


def summary(problems: list[Problem]) -> str:
    return " ".join(map(str, problems[:10]))[:MAX_MESSAGE]
