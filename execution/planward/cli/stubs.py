"""`planward run --stubs`: a rehearsal whose script is a file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationError

from planward.cli import continuing, views
from planward.cli.terminal import emit, note, plain
from planward.contracts.durations import Duration, spell_duration
from planward.contracts.errors import NoEffect, PlanwardError, quoted
from planward.contracts.messages import StateSnapshot
from planward.contracts.options import Label, Options, problems_in
from planward.contracts.plan import ExecutionPlan
from planward.loader import read_documents
from planward.machine.masking import Mask
from planward.testing.rehearsal import Rehearsal
from planward.testing.stubs import Fault
from planward.text import counted, status_sentence

_ERRORS: dict[str, type[Exception]] = {error.kind: error for error in NoEffect.__subclasses__()}


class Reply(Options):
    """With neither an `output` nor an `error`, the output is made up."""

    output: Any = None
    error: (
        Literal[
            "unavailable", "invalid_args", "rejected", "not_found", "unauthorized", "needs_approval", "needs_answer"
        ]
        | None
    ) = None
    message: str = "The stub says so."
    fault: Fault | None = None


class Review(Options):
    reason: str
    action: str
    step: Label | None = None
    args: dict[str, Any] | None = None
    output: Any = None
    answer: Any = None


class Script(Options):
    earlier: list[str] = []  # files of plans to run first, for this one to continue
    tools: dict[str, Annotated[list[Reply], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]] = {}
    reviews: list[Review] = []
    signals: dict[str, Any] = {}
    principal: str | None = None
    duration: Duration | None = None


def rehearse(
    plan: ExecutionPlan, stubs: str, config: str | None, as_json: bool, continues: str | None
) -> StateSnapshot:
    documents = read_documents(stubs, "invalid_input")
    try:
        script = Script.model_validate(documents[0].data if documents else {})
    except ValidationError as error:
        raise PlanwardError.listing("invalid_input", problems_in(error), stubs) from None
    with Rehearsal(config) as rehearsal:
        try:
            _apply_script(rehearsal, script)
            earlier = [Path(stubs).parent / file for file in script.earlier]
            ran = [rehearsal.run(file, principal=script.principal, tenant=plan.tenant) for file in earlier]
        except PlanwardError as error:
            raise PlanwardError("invalid_input", f"{stubs}: {error}") from None
        for one in ran:
            note(plain(f"First: {status_sentence(one.plan_id, one.status)}"))
        if (old_id := continues or plan.continues) and old_id not in [one.plan_id for one in ran]:
            advice = f"List the file of plan {quoted(old_id, 210)} under `earlier` in {stubs}."
            raise PlanwardError(
                "invalid_input", f"A rehearsal has a store of its own, with no plan to continue. {advice}"
            )
        if continues:
            plan = continuing.in_place_of(continues, plan, rehearsal.client._service)
        ending = rehearsal.run(plan, principal=script.principal, signals=script.signals, duration=script.duration)
        if as_json:
            for change in rehearsal.client.changes(ending.plan_id):
                emit(change)
        else:
            views.show_steps(ending, Mask())  # all of it is the script's own data
        calls, time = counted(len(rehearsal.calls()), "call"), spell_duration(rehearsal.elapsed.total_seconds())
        note(f"This was a rehearsal: stubs took {calls}, and the clock skipped {time}. Nothing was stored.")
    return ending


def _apply_script(rehearsal: Rehearsal, script: Script) -> None:
    for tool, replies in script.tools.items():
        heard = [reply for reply in replies if reply.fault != "lost_request"]
        rehearsal.stub(
            tool, *(_ERRORS[r.error](r.message) if r.error else ... if r.output is None else r.output for r in heard)
        )
        rehearsal.fault(tool, *(reply.fault for reply in replies))
    for review in script.reviews:
        rehearsal.review(**dict(review))
