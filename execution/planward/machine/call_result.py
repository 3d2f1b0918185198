"""What the caller of a single call is told. Its `message` is written for a language model, which will act on it."""

from planward.contracts.errors import quoted
from planward.contracts.messages import CallResult, Error
from planward.contracts.values import encode
from planward.machine import events as e
from planward.machine.effects import repeats
from planward.machine.masking import Values, shown_args
from planward.machine.projections import spell_time
from planward.machine.state import PlanState

SUCCEEDED = "The call succeeded."
_LONGEST_ARGUMENTS = 1000  # characters, in a message
_ASK_AGAIN = "To learn the result, make the same call again later. That will not do it twice."
_MEND_IT = "You may correct the call and try again."
_ADVICE = {
    "invalid_plan": _MEND_IT,
    "invalid_args": _MEND_IT,
    "too_large": _MEND_IT,
    "key_conflict": "",
    "denied": "Do not try it again as it is.",
}


def result_of(state: PlanState, value: Values) -> CallResult:
    """For a call that has joined no other."""
    step, case = state.call_step, next(iter(state.escalations.values()), None)
    fault = (case and case.error) or step.error or (state.stopping and state.stopping.error) or None
    error = fault and _error(fault)
    if repeats.is_unknown(state):
        name, words = "unknown", _unknown(state, error)
    elif not state.ending:
        name, words = "pending", f"The call is not done yet: {_waits_for(state, case)} {_ASK_AGAIN}"
    elif repeats.has_succeeded(state):
        name, words, error = "done", SUCCEEDED, None
        if step.deduplicated:
            words = "Nothing new was done: an earlier call had made this effect, and this is its result."
    else:
        error = error or Error(kind=state.status, message=_stopped(state) or "A person has skipped the call.")
        name, words = "refused", _refused(state, error)
    return CallResult(
        state=name,
        output=value(step.output) if name == "done" else None,
        error=error,
        repeated=step.deduplicated,
        args=value(step.args),
        message=" ".join([words, *_from_reviewers(state, value, error)]),
        plan_id=state.plan_id,
        escalation_id=case.escalation_id if case else None,
    )


def refusal(error: Error) -> CallResult:
    """Of a call that could not even be stored."""
    error = _error(error)
    return CallResult(state="refused", error=error, message=f"Nothing was done. {_sentence(error.message)} {_MEND_IT}")


def as_a_repeat(result: CallResult, first_made: float) -> CallResult:
    words = f"This repeats a call from {spell_time(first_made)}, so nothing new was done. Of that call:"
    return result.model_copy(update={"repeated": True, "message": f"{words} {result.message}"})


def perhaps_undone(result: CallResult) -> CallResult:
    """Of an archived call whose rollback the store has lost."""
    what = "The call was made, and may have been undone since: the store has lost its rollback."
    advice = "Do not rely on it, or try it in another way. A person can settle that by rolling it back again."
    return CallResult(state="unknown", args=result.args, plan_id=result.plan_id, message=f"{what} {advice}")


def without_data(result: CallResult) -> CallResult:
    words = {"done": "It succeeded.", "refused": "It was not made."}.get(result.state, "It may have taken effect.")
    return CallResult(state=result.state, plan_id=result.plan_id, message=f"{words} Its data has been erased.")


def _error(fault: e.Fault | Error) -> Error:
    """Its caller knows of no plan around the call."""
    lines = (line.removeprefix("steps[0].") for line in fault.message.split("\n"))
    return Error(kind=fault.kind, message="\n".join(lines))


def _waits_for(state: PlanState, case: e.Escalated | None) -> str:
    if state.held:
        return f"{state.held_by} has put it on hold."
    if case and case.reason == "approval":
        return f"it waits for a person's approval. {_sentence(case.question or '')}"
    if case and case.reason == "question":
        return f"it waits for a person to answer {quoted(case.question, 300)}."
    if case:
        cause = f" {_sentence(case.error.message)}" if case.error else ""
        return f"it has failed so far, and a person has been asked.{cause}"
    if state.stopping:
        return "it is being undone." if state.status == "rolling_back" else "it is being stopped."
    if not state.accepted:
        return "no worker has taken it up."
    return f"it waits for {state.call_step.waiting_on}." if state.call_step.waiting_on else "it is under way."


def _unknown(state: PlanState, error: Error | None) -> str:
    what = "It is not known whether the call took effect."
    if not any(job.uncertain for job in state.jobs) and not repeats.has_a_stray_write(state):
        what = "The call has taken effect only in part."
    then = "Only a person can settle that." if state.ending else f"A person has been asked. {_ASK_AGAIN}"
    cause = f" {_sentence(error.message)}" if error else ""
    return f"{what}{cause} Do not try it with other arguments or in another way, which could do it twice. {then}"


def _refused(state: PlanState, error: Error) -> str:
    what = "The call was undone." if repeats.is_undone(state) else "Nothing was done."
    advice = _ADVICE.get(error.kind, "It may be tried again, if the cause has been dealt with.")
    if repeats.is_a_persons_word(state):
        advice = "That is a person's decision, so do not try again."
    said = dict.fromkeys(filter(None, [_sentence(error.message), _stopped(state), advice]))
    return " ".join([what, *said])


def _stopped(state: PlanState) -> str | None:
    if not (stopping := state.stopping) or not stopping.by:
        return None
    did = "cancelled the call" if stopping.status == "cancelled" else "rolled the call back"
    return _sentence(f"{stopping.by} {did}: {stopping.note}" if stopping.note else f"{stopping.by} {did}")


def _from_reviewers(state: PlanState, value: Values, error: Error | None) -> list[str]:
    words, call, step = [], state.single_call, state.call_step
    for one in call.decisions:
        if one.args and one.job != step.id:
            words.append(f"{one.by} changed the arguments of its step {one.job.removeprefix(f'{step.id}.')}.")
        elif one.args:
            words.append(f"{one.by} changed the arguments.")
        if one.action == "done":
            words.append(f"{one.by} has confirmed that it took effect.")
        if one.note and not (error and one.note in error.message):
            words.append(f"{one.by} noted: {_sentence(one.note)}")
    if call.is_amended:
        args = encode(shown_args(state, step, value))
        words.append(f"The arguments are now {args}." if len(args) <= _LONGEST_ARGUMENTS else "See its args.")
    return words


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) or not text else f"{text}."
