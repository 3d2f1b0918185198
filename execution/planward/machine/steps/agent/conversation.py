"""The conversation so far, as a fold of the journal."""

from planward.contracts.agent import Agent
from planward.contracts.references import resolve
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.plan.scope import plan_scope
from planward.machine.steps.agent.decisions import decisions_in
from planward.machine.steps.agent.results import Results
from planward.machine.transaction import Transaction

NOT_RUN = {"error": "This was not run."}


def so_far(tx: Transaction, step: Job, agent: Agent) -> dict[str, Json]:
    """All that a request to the model is made from."""
    return {
        **resolve(agent.prompt, plan_scope(tx, step)),
        "actions": [tx.state.pins[action] for action in agent.allowed_actions],
        "missing": Results(tx, step, agent).outputs()[1],
        "exchanges": exchanges(tx, step),
        "last": step.turn.asking == "last",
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
    about = {"call": call.index + 1, "action": call.label}
    if call.ending == "success":
        return about | {"output": tx.value(call.output)}
    if call.ending == "failed" and call.error:
        return about | {"error": f"{call.error.kind}: {call.error.message}"}
    return about | {"error": "A person has taken this call over. Do not make it again."}
