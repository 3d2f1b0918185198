"""The conversation so far, as a fold of the journal."""

from planward.contracts.agent import Agent
from planward.contracts.references import resolve
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.agent.decisions import decisions_in
from planward.machine.agent.evidence import Evidence
from planward.machine.draft import Draft
from planward.machine.scope import plan_scope
from planward.machine.state import Job

NOT_RUN = {"error": "This was not run."}


def so_far(draft: Draft, step: Job, agent: Agent) -> dict[str, Json]:
    """All that a request to the model is made from."""
    return {
        **resolve(agent.prompt, plan_scope(draft)),
        "actions": [draft.state.pins[action] for action in agent.allowed_actions],
        "missing": Evidence(draft, step, agent).outputs()[1],
        "exchanges": exchanges(draft, step),
        "last": step.turn.asking == "last",
    }


def exchanges(draft: Draft, step: Job) -> list[dict[str, Json]]:
    """Each reply of the model, with an observation for each of its decisions."""
    found: list[dict[str, Json]] = []
    for move in step.turn.moves:
        if isinstance(move, e.Heard):
            reply = draft.value(move.reply)
            unused = [NOT_RUN] * len(decisions_in(reply))
            found.append({"text": reply["text"], "calls": reply["calls"][: len(unused)], "observations": unused})
        else:
            found[-1]["observations"][move.decision] = _observation(draft, move)
    return found


def _observation(draft: Draft, move: e.Acted | e.Told) -> dict[str, Json]:
    if isinstance(move, e.Told):
        return {"error": move.text}
    call = draft.state.jobs[move.call]
    assert call.index is not None
    about = {"call": call.index + 1, "action": call.label}
    if call.ending == "success":
        return about | {"output": draft.value(call.output)}
    if call.ending == "failed" and call.error:
        return about | {"error": f"{call.error.kind}: {call.error.message}"}
    return about | {"error": "A person has taken this call over. Do not make it again."}
