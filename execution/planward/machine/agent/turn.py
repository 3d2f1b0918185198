"""The turn: ask the model, run a call, or complete. Each ask and each call is a job, so a crash repeats neither."""

from planward.contracts.agent import Agent
from planward.contracts.errors import did_you_mean, quoted
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.agent.conversation import NOT_RUN, exchanges
from planward.machine.agent.decisions import Act, Finish, Malformed, decisions_in
from planward.machine.agent.evidence import Evidence
from planward.machine.draft import Draft
from planward.machine.masking import Mask
from planward.machine.state import Job, ask_of, item_of

# Another choice may mend these, so the model is told. Any other error ends the turn.
OBSERVED = {"invalid_args", "rejected", "not_found", "denied", "key_conflict"}

_OBSERVATIONS_SHOWN = 4


def advance(draft: Draft, step: Job) -> e.Ended | e.Fault | None:
    """Make the turn's next moves. Returns its end or its failure, or None while it waits for a job."""
    agent = step.step.agent
    assert agent
    while not step.active:
        if draft.state.stopping:
            calls = (draft.state.jobs[item_of(step.id, index)] for index in range(step.launched))
            error = next(
                (call.error for call in calls if call.error and call.error == draft.state.stopping.error), None
            )
            return e.Ended(step.id, "failed" if error else "cancelled", error=error)
        if end := (_hear(draft, step, agent) if step.turn.asking else _move(draft, step, agent)):
            return end
    return None


def _hear(draft: Draft, step: Job, agent: Agent) -> e.Ended | e.Fault | None:
    ask, last = draft.state.jobs[ask_of(step.id)], step.turn.asking == "last"
    if ask.error:  # `denied` is the operator's budget
        return _wrap_up(draft, step, agent, ask.error.message) if ask.error.kind == "denied" else ask.error
    assert ask.output
    reply = draft.value(ask.output)
    draft.emit(e.Heard(step.id, ask.output, reply["tokens"], last))
    if not last:
        return None
    pointers = next((decision.sources for decision in decisions_in(reply) if isinstance(decision, Finish)), None)
    return _wrap_up(draft, step, agent, "The turn has no iteration left.", pointers)


def _move(draft: Draft, step: Job, agent: Agent) -> e.Ended | e.Fault | None:
    turn, jobs = step.turn, draft.state.jobs
    latest = turn.moves[-1] if turn.moves else None
    if isinstance(latest, e.Acted) and (call := jobs[latest.call]).ending == "failed":
        assert call.error and call.args
        if call.error.kind not in OBSERVED and turn.current:
            return call.error
        if call.error.kind not in OBSERVED and call.standing == "none":  # a person has said to retry it
            _start(draft, step, call.step.tool or "", draft.value(call.args), latest.decision, latest.save_as)
            return None
    evidence = Evidence(draft, step, agent)
    has_called = any(isinstance(move, e.Acted) and jobs[move.call].ending == "success" for move in turn.current)
    if agent.mode == "leaf" and has_called:
        return _run_out(draft, step, agent, evidence, "Its one call is made.")
    heard = next((move for move in reversed(turn.moves) if isinstance(move, e.Heard)), None)
    decisions = decisions_in(draft.value(heard.reply)) if heard and not heard.last else []
    number = 0 if latest is None or isinstance(latest, e.Heard) else latest.decision + 1
    match decisions[number : number + 1]:
        case [Act() as act]:
            _act(draft, step, agent, act, number)
        case [Malformed(why)]:
            draft.emit(e.Told(step.id, number, why))
        case [Finish()]:
            outputs, missing = evidence.outputs()
            if not missing:
                return e.Ended(step.id, "success", draft.keep(outputs))
            draft.emit(e.Told(step.id, number, f"It is too early to finish. Still missing: {' '.join(missing)}"))
        case _ if _spent(step, agent) or sum(isinstance(m, e.Heard) for m in turn.current) >= agent.max_iterations:
            return _run_out(draft, step, agent, evidence, "The turn has no iteration left.")
        case _:
            _ask(draft, step, last=False)
    return None


def _act(draft: Draft, step: Job, agent: Agent, act: Act, number: int) -> None:
    state = draft.state
    if (action := agent.action_named(act.action)) is None:
        hint = did_you_mean(act.action.replace("__", "."), agent.allowed_actions)
        draft.emit(e.Told(step.id, number, f"{quoted(act.action)} is not an allowed action.{hint}"))
        return
    calls = [state.jobs[item_of(step.id, index)] for index in range(step.launched)]
    writes = [
        call for call in calls if call.standing != "none" or (call.deduplicated and _writes(draft, call.step.tool))
    ]
    same_tool = [call for call in writes if call.step.tool == action]
    if first := next((call for call in same_tool if digest(act.args) in (call.given, call.args)), None):
        draft.emit(e.Acted(step.id, number, first.id, act.save_as))
    elif any(call.uncertain for call in same_tool):
        draft.emit(e.Told(step.id, number, f"A person has taken over an earlier call of {action}. Make no other."))
    elif _writes(draft, action) and len(writes) >= agent.max_writes:
        draft.emit(e.Told(step.id, number, f"This turn may make {agent.max_writes} writes, and has none left."))
    else:
        _start(draft, step, action, act.args, number, act.save_as)


def _writes(draft: Draft, action: str | None) -> bool:
    return draft.state.facts[draft.state.pins[action or ""]].effect != "read"


def _start(draft: Draft, step: Job, action: str, args: Json, number: int, save_as: str | None) -> None:
    draft.emit(e.Launched(step.id, action, draft.keep(args)))
    draft.emit(e.Acted(step.id, number, step.active[-1], save_as))
    draft.emit(e.Scheduled(step.active[-1]))


def _ask(draft: Draft, step: Job, last: bool) -> None:
    draft.emit(e.Asked(step.id, last))
    draft.emit(e.Scheduled(ask_of(step.id)))


def _spent(step: Job, agent: Agent) -> bool:
    tokens = sum(move.tokens for move in step.turn.current if isinstance(move, e.Heard))
    return agent.max_tokens is not None and tokens >= agent.max_tokens


def _run_out(draft: Draft, step: Job, agent: Agent, evidence: Evidence, why: str) -> e.Ended | e.Fault | None:
    if _spent(step, agent):
        return _wrap_up(draft, step, agent, f"The turn has used its {agent.max_tokens:,} tokens.")
    if evidence.calls and evidence.outputs()[1]:
        _ask(draft, step, last=True)
        return None
    return _wrap_up(draft, step, agent, why)


def _wrap_up(draft: Draft, step: Job, agent: Agent, why: str, pointers: Json = None) -> e.Ended | e.Fault:
    outputs, missing = Evidence(draft, step, agent).outputs(pointers)
    if not missing:
        return e.Ended(step.id, "success", draft.keep(outputs))
    calls = (draft.state.jobs[item_of(step.id, index)] for index in range(step.launched))
    mask = Mask.of(draft.state, calls, draft.value)
    seen = [observation for exchange in exchanges(draft, step) for observation in exchange["observations"]]
    seen = [observation for observation in seen if observation != NOT_RUN][-_OBSERVATIONS_SHOWN:]
    lately = "".join(f" ({n}) {quoted(mask(observation), 300)}" for n, observation in enumerate(seen, 1))
    return e.Fault("exhausted", f"{why} Missing: {' '.join(missing)}{' Last observations:' * bool(seen)}{lately}")
