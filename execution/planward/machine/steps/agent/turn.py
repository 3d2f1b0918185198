"""The turn: ask the model, run a call, or complete. Each ask and each call is a job, so a crash repeats neither."""

from collections.abc import Iterator

from planward.contracts.agent import ANSWER, Agent
from planward.contracts.errors import did_you_mean, quoted
from planward.contracts.references import resolve
from planward.contracts.values import Digest, Json, digest
from planward.machine import events as e
from planward.machine.effects import arguments
from planward.machine.job import Job, ask_of
from planward.machine.limits.routing import describe
from planward.machine.masking import Mask
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Arguments, Gate, Refusal
from planward.machine.steps.agent import session
from planward.machine.steps.agent.conversation import NOT_RUN, exchanges
from planward.machine.steps.agent.decisions import Act, Decision, Decline, Finish, Malformed, decisions_in
from planward.machine.steps.agent.results import Results
from planward.machine.transaction import Transaction

# Another choice may mend these, so the model is told. Any other error ends the turn.
OBSERVED = {"invalid_args", "rejected", "not_found", "denied", "key_conflict"}

_OBSERVATIONS_SHOWN = 4
_LONGEST_REASON = 1000


def begin(tx: Transaction, step: Job) -> None:
    agent, scope = step.step.agent, plan_scope(tx, step)
    assert agent
    prompt = resolve(agent.prompt, scope)  # so that a missing value fails the step before any request
    if agent.session and not step.turn.session:
        name = session.name_for(tx, agent.session, scope)
        tx.emit(e.SessionJoined(step.id, name, tx.keep({"goal": prompt["goal"], "inputs": prompt["inputs"]})))
    tx.emit(e.Parked(step.id, "its agent"))


def advance(tx: Transaction, step: Job) -> e.Ended | e.Fault | None:
    """Make the turn's next moves. Returns its end or its failure, or None while it waits for a job."""
    agent = step.step.agent
    assert agent
    while not step.active:
        if stopping := tx.state.stopping_above(step):
            calls = tx.state.items_of(step)
            error = next((call.error for call in calls if call.error and call.error == stopping.error), None)
            return e.Ended(step.id, "failed" if error else "cancelled", error=error)
        if end := (_hear(tx, step, agent) if step.turn.asking else _move(tx, step, agent)):
            return end
    return None


def _hear(tx: Transaction, step: Job, agent: Agent) -> e.Ended | e.Fault | None:
    ask, last = tx.state.jobs[ask_of(step.id)], step.turn.asking == "last"
    if ask.error:  # a `before_request` hook denies a request when the operator's budget is spent
        return _wrap_up(tx, step, agent, ask.error.message) if ask.error.kind == "denied" else ask.error
    assert ask.output
    reply = tx.value(ask.output)
    tx.emit(e.ModelReplied(step.id, ask.output, reply["tokens"], last))
    if not last:
        return None
    endings = (pair for pair in enumerate(_decisions(reply, agent)) if isinstance(pair[1], Finish | Decline))
    number, ending = next(endings, (0, Finish()))
    if isinstance(ending, Decline):
        return _declined(tx, step, ending)
    assert isinstance(ending, Finish)
    if misfit := _misfit(agent, ending):
        tx.emit(e.ModelCorrected(step.id, number, misfit))
        if not _is_used_up(step, agent):  # it was a leaf's call or a repeated error that led to this request
            _ask(tx, step, last=True)
            return None
    return _wrap_up(tx, step, agent, _stuck(tx, step, agent) or "The turn has no iteration left.", ending)


def _decisions(reply: Json, agent: Agent) -> list[Decision]:
    return decisions_in(reply, may_answer=agent.answer is not None)


def _move(tx: Transaction, step: Job, agent: Agent) -> e.Ended | e.Fault | None:
    turn, jobs = step.turn, tx.state.jobs
    latest = turn.moves[-1] if turn.moves else None
    call = jobs[latest.call] if isinstance(latest, e.CallChosen) else None
    if isinstance(latest, e.CallChosen) and call and call.ending == "failed" and call.error:
        if call.error.kind not in OBSERVED and turn.current:
            return e.Fault(call.error.kind, f"{call.id}, a call of {call.label}: {call.error.message}")
        if call.error.kind not in OBSERVED and not call.may_stand:  # a person has said to retry it
            for event in (e.Reopened(call.id), latest, e.Scheduled(call.id)):
                tx.emit(event)
            return None
    results = Results(tx, step, agent)
    has_called = any(isinstance(move, e.CallChosen) and jobs[move.call].ending == "success" for move in turn.current)
    if agent.mode == "leaf" and has_called:
        return _run_out(tx, step, agent, results, "Its one call is made.")
    if why := _stuck(tx, step, agent):
        return _run_out(tx, step, agent, results, why)
    heard = next((move for move in reversed(turn.moves) if isinstance(move, e.ModelReplied)), None)
    # The rest of a reply may count on a decision that has gone wrong, so the model is asked again first.
    on_track = isinstance(latest, e.ModelReplied) or (call is not None and call.ending == "success")
    decisions = _decisions(tx.value(heard.reply), agent) if heard and on_track and not heard.last else []
    number = 0 if latest is None or isinstance(latest, e.ModelReplied) else latest.decision + 1
    match decisions[number : number + 1]:
        case [Act() as act]:
            _act(tx, step, agent, act, number)
        case [Malformed(why)]:
            tx.emit(e.ModelCorrected(step.id, number, why))
        case [Finish() as finish]:
            outputs, missing = results.outputs()
            if not (why := _too_early(tx, agent, missing, number) or _misfit(agent, finish)):
                return _succeed(tx, step, agent, outputs, finish)
            tx.emit(e.ModelCorrected(step.id, number, why))
        case [Decline() as decline] if turn.current:
            return _declined(tx, step, decline)
        case [Decline()]:
            tx.emit(e.ModelCorrected(step.id, number, "A person has read your reason, and asks you to look again."))
        case _ if _is_used_up(step, agent):
            return _run_out(tx, step, agent, results, "The turn has no iteration left.")
        case _:
            _ask(tx, step, last=False)
    return None


def _too_early(tx: Transaction, agent: Agent, missing: list[str], number: int) -> str | None:
    if missing and agent.answer:
        return f"Still missing: {' '.join(missing)} If that should not or cannot be done, decline and say why."
    if missing and any(_writes(tx, action) for action in agent.allowed_actions):
        return f"Still missing: {' '.join(missing)} If that should not be done, call nothing and finish again."
    if missing:
        return f"It is too early to finish. Still missing: {' '.join(missing)}"
    if agent.answer and number:
        return "You wrote this answer before you had seen the results of your calls. Read them, and finish again."
    return None


def _misfit(agent: Agent, finish: Finish) -> str | None:
    if not agent.answer:
        return None
    if not finish.answer:
        return 'Finish with your "answer".'
    problems = agent.answer.misfits(finish.answer[0])
    return f"The answer does not fit its schema. {' '.join(map(str, problems))}" if problems else None


def _succeed(tx: Transaction, step: Job, agent: Agent, outputs: dict[str, Json], finish: Finish) -> e.Ended:
    if agent.answer:
        tx.emit(e.ModelAnswered(step.id))
        outputs = outputs | {ANSWER: finish.answer[0]}
    return e.Ended(step.id, "success", tx.keep(outputs))


def _declined(tx: Transaction, step: Job, decline: Decline) -> e.Fault:
    reason = Mask.of(tx.state, tx.state.items_of(step), tx.value)(decline.reason)
    return e.Fault("declined", f"The model declined. In its own words: {quoted(reason, _LONGEST_REASON)}")


def _stuck(tx: Transaction, step: Job, agent: Agent) -> str | None:
    """Why another request is of no use: one `finish` or one call has met the same error twice."""
    match step.turn.current[-4:]:
        case [e.ModelReplied() as one, e.ModelCorrected() as first, e.ModelReplied() as other, second] if (
            first == second
        ):
            before, now = (_decisions(tx.value(heard.reply), agent)[first.decision] for heard in (one, other))
            if before == now and isinstance(now, Finish):
                return "The model has finished twice in the same way."
    failures: set[tuple[str | None, Digest | None, e.Fault]] = set()
    for call in (tx.state.jobs[move.call] for move in step.turn.current if isinstance(move, e.CallChosen)):
        if call.ending == "success" and _has_written(tx, call):
            failures.clear()  # the write may have changed what a call finds
        elif call.ending == "failed" and call.error and call.error.kind in OBSERVED:
            if (failure := (call.step.tool, call.given, call.error)) in failures:
                return f"The same call of {call.label} has failed twice in the same way ({call.error.kind})."
            failures.add(failure)
    return None


def _act(tx: Transaction, step: Job, agent: Agent, act: Act, number: int) -> None:
    if (action := agent.action_named(act.action)) is None:
        hint = did_you_mean(act.action.replace("__", "."), agent.allowed_actions)
        tx.emit(e.ModelCorrected(step.id, number, f"{quoted(act.action)} is not an allowed action.{hint}"))
    elif first := _answered_before(tx, tx.state.items_of(step), action, act.args):
        tx.emit(e.CallChosen(step.id, number, first.id, act.save_as, act.capture))
    elif why := _past_its_writes(tx, step, tx.state.items_of(step), action):
        tx.emit(e.ModelCorrected(step.id, number, why))
    else:
        tx.emit(e.Launched(step.id, action, tx.keep(act.args)))
        tx.emit(e.CallChosen(step.id, number, step.active[-1], act.save_as, act.capture))
        tx.emit(e.Scheduled(step.active[-1]))


def recheck(tx: Transaction, gate: Gate, call: Job, args: Arguments) -> e.Ended | None:
    """Just before a call: how it ends if it repeats an earlier one.

    Only now is it known what its arguments mean. And since it was chosen, a late reply may have come in, or its tool
    become a write.
    """
    step = tx.state.leader_of(call)
    assert step.step.agent and call.step.tool
    others = [other for other in tx.state.items_of(step) if other is not call]
    own = _digests(args, arguments.as_asked(tx, gate, call))
    for first in _settled(tx, others, call.step.tool):
        describe(tx, gate, first.prepared.tool)  # it may be another plan's, whose doubt that call has inherited
        if own & _digests(arguments.recall(tx, gate, first.prepared), arguments.as_asked(tx, gate, first)):
            if first.ending == "success":
                return e.Ended(call.id, "success", first.output, deduplicated=True, verified=first.verified)
            denial = first.error and first.error.kind == "denied" and first.error.message
            raise Refusal("denied", denial or "This call has been made already.")
    if why := _past_its_writes(tx, step, others, call.step.tool):
        raise Refusal("denied", why)
    if not call.request.claims:  # or the turn that has the session could be waiting for this call's key
        session.enter(tx, step, call)
    is_new = not (call.attempts or call.is_approved)
    if is_new and _writes(tx, call.step.tool) and (why := session.objection(tx, step, call)):
        raise Refusal("denied", why)
    return None


def _digests(*versions: Arguments | None) -> set[Digest]:
    return {name for args in versions if args for name in args.digests}


def _answered_before(tx: Transaction, calls: list[Job], action: str, args: Json) -> Job | None:
    """An earlier call with these very arguments. One that spells them otherwise is for `recheck` to find."""
    return next((call for call in _settled(tx, calls, action) if digest(args) in (call.given, call.args)), None)


def _settled(tx: Transaction, calls: list[Job], action: str) -> Iterator[Job]:
    """The writes that stand or may, and the calls that were denied, so that nobody is asked twice."""
    for call in calls:
        if call.step.tool == action and (_has_written(tx, call) or (call.error and call.error.kind == "denied")):
            yield call


def _past_its_writes(tx: Transaction, step: Job, calls: list[Job], action: str) -> str | None:
    """Why the call may not be made. One past `max_writes` leaves a warning, since the goal may have needed it."""
    agent = step.step.agent
    assert agent
    if any(call.uncertain and call.step.tool == action for call in calls):
        return f"A person has taken over an earlier call of {action}. Make no other."
    if _writes(tx, action) and sum(_has_written(tx, call) for call in calls) >= agent.max_writes:
        warning = f"The model chose a call of {action} that was not made, since max_writes is {agent.max_writes}."
        if warning not in step.turn.warnings:
            tx.emit(e.Warned(step.id, warning))
        return f"This turn may make {agent.max_writes} writes, and has none left."
    return None


def _has_written(tx: Transaction, call: Job) -> bool:
    """One that took another plan's effect counts. One that repeated a call of this turn has no claim, and does not."""
    if call.group:
        return any(job.may_stand or job.deduplicated for job in tx.state.below(call))
    return call.may_stand or (call.deduplicated and bool(call.request.claims) and _writes(tx, call.step.tool))


def _writes(tx: Transaction, action: str | None) -> bool:
    return tx.state.specs[tx.state.pins[action or ""]].effect != "read"


def _ask(tx: Transaction, step: Job, last: bool) -> None:
    tx.emit(e.ModelAsked(step.id, last))
    tx.emit(e.Scheduled(ask_of(step.id)))


def _spent(step: Job, agent: Agent) -> bool:
    tokens = sum(move.tokens for move in step.turn.current if isinstance(move, e.ModelReplied))
    return agent.max_tokens is not None and tokens >= agent.max_tokens


def _is_used_up(step: Job, agent: Agent) -> bool:
    iterations = sum(isinstance(move, e.ModelReplied) for move in step.turn.current)
    return iterations >= agent.max_iterations or _spent(step, agent)


def _run_out(tx: Transaction, step: Job, agent: Agent, results: Results, why: str) -> e.Ended | e.Fault | None:
    if _spent(step, agent):
        return _wrap_up(tx, step, agent, f"The turn has used its {agent.max_tokens:,} tokens.")
    if (results.calls and results.outputs()[1]) or (agent.answer and step.launched):
        _ask(tx, step, last=True)
        return None
    return _wrap_up(tx, step, agent, why)


def _wrap_up(tx: Transaction, step: Job, agent: Agent, why: str, finish: Finish | None = None) -> e.Ended | e.Fault:
    finish = finish or Finish()
    outputs, missing = Results(tx, step, agent).outputs(finish.sources)
    missing += [f"{ANSWER}: The model has given none that fits."] if _misfit(agent, finish) else []
    if not missing:
        return _succeed(tx, step, agent, outputs, finish)
    mask = Mask.of(tx.state, tx.state.items_of(step), tx.value)
    seen = [observation for exchange in exchanges(tx, step) for observation in exchange["observations"]]
    seen = [observation for observation in seen if observation != NOT_RUN][-_OBSERVATIONS_SHOWN:]
    lately = "".join(f" ({n}) {quoted(mask(observation), 300)}" for n, observation in enumerate(seen, 1))
    return e.Fault("exhausted", f"{why} Missing: {' '.join(missing)}{' Last observations:' * bool(seen)}{lately}")
