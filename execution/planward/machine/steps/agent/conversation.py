"""The conversation so far, as a fold of the journal."""

from collections.abc import Iterator

from planward.contracts.agent import ANSWER, Agent, path_in
from planward.contracts.errors import PlanwardError
from planward.contracts.references import BadReference, resolve
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.masking import Mask
from planward.machine.plan.scope import plan_scope
from planward.machine.steps.agent import session
from planward.machine.steps.agent.decisions import decisions_in
from planward.machine.steps.agent.results import Results, captured
from planward.machine.transaction import Transaction

NOT_RUN = {"error": "This was not run."}

_CALLS_RECALLED = 16  # of each earlier turn


def so_far(tx: Transaction, step: Job, agent: Agent) -> dict[str, Json]:
    """All that a request to the model is made from."""
    return {
        **resolve(agent.prompt, plan_scope(tx, step)),
        "actions": [tx.state.pins[action] for action in agent.allowed_actions],
        "missing": Results(tx, step, agent).outputs()[1],
        "exchanges": exchanges(tx, step),
        "last": step.turn.asking == "last",
        **({"answer": agent.answer.offered} if agent.answer else {}),
        **({"earlier": list(_earlier_turns(tx, step))} if agent.session else {}),
    }


def exchanges(tx: Transaction, step: Job) -> list[dict[str, Json]]:
    """Each reply of the model, with an observation for each of its decisions."""
    found: list[dict[str, Json]] = []
    for move in step.turn.moves:
        if isinstance(move, e.ModelReplied):
            reply = tx.value(move.reply)
            unused = [NOT_RUN] * len(decisions_in(reply))
            found.append({"text": reply["text"], "calls": reply["calls"][: len(unused)], "observations": unused})
        else:
            found[-1]["observations"][move.decision] = _observation(tx, move)
    return found


def _observation(tx: Transaction, move: e.CallChosen | e.ModelCorrected) -> dict[str, Json]:
    if isinstance(move, e.ModelCorrected):
        return {"error": move.text}
    call = tx.state.jobs[move.call]
    assert call.index is not None
    seen = {"call": call.index + 1, "action": call.label, **_outcome(tx, call)}
    if move.capture and "output" in seen:
        try:
            part = path_in(move.capture).read(seen)
        except BadReference:
            return seen | {"lacks": move.capture}
        return seen | {"output": (captured(seen["output"], move.capture) or [part])[0], "part": move.capture}
    return seen


def _outcome(tx: Transaction, call: Job) -> dict[str, Json]:
    if call.ending == "success":
        return {"output": tx.value(call.output)}
    if not call.ending:  # it is another turn's
        so_far = "It may have taken effect" if call.uncertain else "It is not done yet, and may wait for a person"
        return {"error": f"{so_far}. Do not make it again."}
    if call.ending == "failed" and call.error:
        return {"error": f"{call.error.kind}: {call.error.message}"}
    if call.ending in ("rolled_back", "cancelled") and not call.may_stand:
        return {"error": "It was undone." if call.ending == "rolled_back" else "It was cancelled."}
    return {"error": "A person has taken this call over. Do not make it again."}


def _earlier_turns(tx: Transaction, step: Job) -> Iterator[dict[str, Json]]:
    for other, turn in session.other_turns(tx, step):
        try:
            yield _summary(other, turn)
        except PlanwardError as error:
            if error.code != "not_found":  # or else its plan has just been erased
                raise


def _summary(tx: Transaction, step: Job) -> dict[str, Json]:
    """With its sensitive values masked, since the plan that is told of it would not know to hide them."""
    calls = tx.state.items_of(step)[-_CALLS_RECALLED:]
    ending: dict[str, Json] = {"status": step.ending or "paused"}
    if step.error:
        ending["error"] = f"{step.error.kind}: {step.error.message}"
    if step.turn.has_answered:
        ending[ANSWER] = tx.value(step.output)[ANSWER]
    mask, task = Mask.around(tx.state, calls[-1] if calls else step, tx.value), tx.value(step.turn.task)
    made = [{"action": one.label, "args": tx.value(one.args or one.given), **_outcome(tx, one)} for one in calls]
    return {name: mask(part) for name, part in {**task, "calls": made, "ending": ending}.items()}
