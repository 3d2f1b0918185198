"""Finding, explaining and resolving escalations."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from planward.contracts.commands import require_decider
from planward.contracts.errors import PlanwardError, Problem, quoted
from planward.contracts.messages import Escalation
from planward.contracts.values import Json, digest, json_problems
from planward.machine import approvals, projections
from planward.machine import events as e
from planward.machine.effects import ruling
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.job import Job
from planward.machine.masking import shown_args, unmask
from planward.machine.plan import needed, review
from planward.machine.ports import Gate, Refusal
from planward.machine.tool_spec import Listing
from planward.messaging import consumer
from planward.service.steering import Steering
from planward.store.reading import Reader
from planward.store.redis import closed, escalations, queries
from planward.store.redis.queries import Group, Page
from planward.text import Setting, approvals_so_far, setting_of, with_changes
from planward.verdicts import Verdict, verdict_on, was_made

if TYPE_CHECKING:
    from planward.tools.registry import Registry


class Reviewing(Steering):
    def escalations(self, plan_id: str | None = None) -> list[Escalation]:
        """The open escalations, oldest first."""
        if plan_id is None:
            return escalations.fetch(self._connection, escalations.open_ids(self._connection))
        with self.reading(plan_id) as reader:
            return escalations.fetch(self._connection, reader.state.escalations)

    def escalation(self, escalation_id: str) -> Escalation:
        """Open or resolved. Raises `not_found`."""
        if found := self.find_escalation(escalation_id):
            return found
        raise PlanwardError("not_found", f"There is no escalation {quoted(escalation_id)}.")

    def find_escalation(self, escalation_id: str) -> Escalation | None:
        return next(iter(self.escalations_by_id([escalation_id])), None) or self.stored.escalation(escalation_id)

    def escalations_by_id(self, ids: list[str]) -> list[Escalation]:
        return escalations.fetch(self._connection, ids)

    def is_open(self, escalation_id: str) -> bool:
        return escalations.is_open(self._connection, escalation_id)

    def open_among(self, ids: list[str]) -> set[str]:
        return escalations.open_among(self._connection, ids)

    def objection(self, escalation: Escalation, action: str, by: str) -> str | None:
        """Why the rules keep this person from choosing the action, with the arguments as they are."""
        with self._journal.reading(escalation.plan_id or "") as reader:
            state, opened = reader.state, reader.state.escalations.get(escalation.escalation_id)
            return (
                approvals.objection(state, state.jobs[opened.job], opened, action, by, amends=False) if opened else None
            )

    def escalation_groups(self, tenant: str | None = None) -> dict[Group, int]:
        return queries.groups(self._connection, tenant)

    def escalations_in(self, groups: list[Group], limit: int, after: str | None) -> Page[Escalation]:
        """The open escalations of these groups, oldest first."""
        ids = queries.escalation_ids(self._connection, groups, limit, after)
        return Page(self.escalations_by_id(ids.items), ids.next)

    def closed_groups(self, tenant: str | None = None) -> dict[Group, int]:
        return closed.groups(self._connection, tenant)

    def closed_in(self, groups: list[Group], limit: int, after: str | None) -> Page[closed.Closed]:
        """The closed escalations of these groups, newest first."""
        return closed.page(self._connection, groups, limit, after)

    def output_needs(
        self, escalation: Escalation, tools: Mapping[str, Listing] | None = None, *, even_if_closed: bool = False
    ) -> list[needed.Need]:
        """What `done` should give as the output. `tools` spares reading the catalog."""
        if "done" not in escalation.actions or not (even_if_closed or self.is_open(escalation.escalation_id)):
            return []
        listing = (self.catalog() if tools is None else tools).get(f"{escalation.tool}@{escalation.version}")
        with self._while_open(escalation) as (reader, job):
            return needed.needs_of(reader.state, job, listing.undo_reads if listing else ())

    def unmasked(self, escalation: Escalation) -> tuple[Json, Json]:
        """Its call's arguments and reply. They are to be sent back, and never shown."""
        with self._while_open(escalation) as (reader, job):
            return reader.value(job.args), reader.value(job.output)

    @contextmanager
    def _while_open(self, escalation: Escalation) -> Iterator[tuple[Reader, Job]]:
        """Its plan and its job: as they are or, once it is closed, as they were when it opened."""
        plan_id, name = escalation.plan_id or "", escalation.escalation_id
        with self.reading(plan_id) as reader:
            if opened := reader.state.escalations.get(name):
                yield reader, reader.state.jobs[opened.job]
                return
        for event in (reader := self.reader(plan_id)).news():
            if isinstance(event, e.Escalated) and event.escalation_id == name:
                yield reader, reader.state.jobs[event.job]
                return
        raise PlanwardError("not_found", f"There is no escalation {quoted(name)}.")

    def resolve(
        self,
        escalation_id: str,
        action: str,
        *,
        by: str,
        args: Mapping[str, Any] | None = None,
        output: Any = None,
        answer: Any = None,
        note: str | None = None,
    ) -> None:
        """Answer an escalation with one of its `actions`. `args` replaces all of the call's arguments."""
        amended = dict(args) if isinstance(args, Mapping) else args
        self.decide(escalation_id, review.Decision(action, by, note, amended, output, answer, is_a_programs=True))

    def decide(self, escalation_id: str, decision: review.Decision) -> None:
        require_decider(decision.by, decision.note, args=decision.args, output=decision.output, answer=decision.answer)
        self._require_fit("The output", decision.output)
        self._require_fit("The answer", decision.answer)
        escalation = self.escalation(escalation_id)
        if escalation.reason in OUTSIDE_PLANS or escalation.plan_id is None:
            escalations.dismiss(self._connection, escalation, decision)
        else:
            self._decide(escalation.plan_id, lambda tx: review.resolve(tx, escalation_id, decision))

    def amendment_problems(
        self, escalation: Escalation, args: Json, registry: "Registry", tools: dict[str, Listing]
    ) -> list[Problem]:
        """What the tool's schema refuses in these arguments. A field that is left masked keeps its value."""
        if problems := list(json_problems(args, ("args",))):
            return problems
        pin = f"{escalation.tool}@{escalation.version}"
        if not (escalation.plan_id and (listing := tools.get(pin))):
            return []
        with self.reading(escalation.plan_id) as reader:
            if not (opened := reader.state.escalations.get(escalation.escalation_id)):
                return []
            job = reader.state.jobs[opened.job]
            whole = unmask(args, shown_args(reader.state, job, reader.value), reader.value(job.args))
        tool = registry.with_others({pin: listing})[pin].tool
        return [Problem(("args", *wrong.location), wrong.message) for wrong in tool.input.violations(whole)]

    def amendment_denial(self, escalation: Escalation, args: Json, gate: Gate) -> str | None:
        """Why a rule of this configuration would deny these arguments. What it cannot read is left to a worker."""
        if not (escalation.plan_id and escalation.tool and gate.spec(pin := f"{escalation.tool}@{escalation.version}")):
            return None
        with self.reading(escalation.plan_id) as reader, suppress(PlanwardError, Refusal):
            state = reader.state
            if isinstance(args, dict) and (opened := state.escalations.get(escalation.escalation_id)):
                job = state.jobs[opened.job]
                whole = review.amended(reader.transaction(), job, args)
                read = gate.read(pin, whole, legacy=state.is_legacy, pinned=state.specs[pin].procedure_input)
                if digest(whole) != job.args:
                    return gate.denial(ruling.proposal(state, job, read), is_an_undo=escalation.undo)
        return None

    def as_it_stands(self, escalation: Escalation) -> Escalation:
        """With the choices that it has now, since a deploy may have given its tool a lookup or taken one away."""
        if "resend" not in escalation.actions or not escalation.plan_id or not self.is_open(escalation.escalation_id):
            return escalation
        listing = self.catalog().get(f"{escalation.tool}@{escalation.version}")
        with self.reading(escalation.plan_id) as reader:
            if not (opened := reader.state.escalations.get(escalation.escalation_id)):
                return escalation
            actions = projections.actions_for(reader.state, opened, listing.spec if listing else None)
        return escalation.model_copy(update={"actions": list(actions)})

    def setting(self, escalation: Escalation) -> Setting | None:
        """What the words for an open escalation depend on, beside its message."""
        if escalation.reason in OUTSIDE_PLANS or not escalation.plan_id:
            return None
        with self.reading(escalation.plan_id) as reader:
            return setting_of(reader.transaction(), escalation.escalation_id)

    def verdict(self, escalation: Escalation) -> Verdict | None:
        """None while it is open."""
        if escalation.reason in OUTSIDE_PLANS or not escalation.plan_id:
            dismissal = escalations.dismissal(self._connection, escalation.escalation_id)
            return Verdict("dismiss", **dismissal) if dismissal else None
        return verdict_on(self.reader(escalation.plan_id), self.mask(escalation.plan_id), escalation.escalation_id)

    def aftermath(self, escalation: Escalation, action: str, *, is_amended: bool) -> str:
        """Ends the sentence that confirms a decision: what it has changed, and what the call still waits for."""
        verdict = self.verdict(escalation) if is_amended else None
        words = f"{with_changes(verdict.changed if verdict else None)}."
        if action == "approve" and (following := self.next_approval(escalation)):
            return f"{words} {approvals_so_far(following)}"
        return f"{words} The rules may ask for more approval." if verdict and verdict.changed else words

    def was_decided(self, escalation: Escalation, decision: review.Decision) -> bool:
        """Whether this very decision has been made, and not just the same choice under the same name."""
        if escalation.reason not in OUTSIDE_PLANS and escalation.plan_id:
            return was_made(self.reader(escalation.plan_id), escalation.escalation_id, decision)
        verdict = self.verdict(escalation)
        return verdict is not None and (decision.action, decision.by) == (verdict.action, verdict.by)

    def next_approval(self, escalation: Escalation) -> Escalation | None:
        """The open escalation that follows one which was approved, while the same call needs more approvers."""
        if escalation.reason != "approval" or not escalation.plan_id:
            return None
        with self.reading(escalation.plan_id) as reader:
            ids = [name for name, one in reader.state.escalations.items() if escalation.escalation_id in one.follows]
        return next(iter(self.escalations_by_id(ids)), None)

    def consume_escalations(self, *, follow: bool = True) -> Iterator[Escalation]:
        """The open escalations on the escalation queue. Each leaves the queue when the next is asked for.

        Like `consume_results`, it reads from the broker at PLANWARD_BROKER_URL if that is set.
        """
        return consumer.open_escalations(self._connection, follow)
