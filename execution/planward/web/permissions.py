"""Who may see and do what. The API and the console reach the service through here, on behalf of a viewer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import BinaryIO, Literal, TypeVar

from planward.blobs.files import Content
from planward.calls import Caller, CallRequest
from planward.contracts.controls import Role
from planward.contracts.errors import PlanwardError, Problem, quoted
from planward.contracts.files import File
from planward.contracts.messages import CallResult, Escalation, StateChange, StateSnapshot, StepSnapshot
from planward.contracts.plan import ExecutionPlan
from planward.contracts.record import Decision, Erasure, PlanFilter, PlanSummary
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import Json, json_problems
from planward.machine.escalations import NO_TOOL, is_about, require_reason
from planward.machine.events import Identified
from planward.machine.limits.switches import pattern_and_tenant
from planward.machine.masking import Mask
from planward.machine.plan import review
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing, matches, open_to, to_call
from planward.service import Command, Group, ListedSchedule, Page, Service, place_of
from planward.settings import Configuration
from planward.store.archive.stored import submitted_of
from planward.tools.preflight import Preflight

Right = Literal["submit", "see", "review", "operate"]

# Whoever may submit may also see and steer their own plans.
RIGHTS: dict[Role, set[Right]] = {
    "submitter": {"submit"},
    "auditor": {"see"},
    "reviewer": {"see", "review"},
    "operator": {"submit", "see", "review", "operate"},
}
_IN_WORDS: dict[Right, str] = {
    "submit": "submit plans",
    "see": "see more than their own plans",
    "review": "resolve escalations",
    "operate": "steer schedules or other principals' plans, erase plans or turn stop switches",
}

Report = TypeVar("Report", StateChange, StateSnapshot, StepSnapshot)
_ERASED_AT_ONCE = 100  # plans in one request, which must end before its client gives up
_DATA = ("args", "output", "verified", "goal", "metadata")


@dataclass(frozen=True)
class Viewer:
    """`signer` is their token's fingerprint, if they have one. `identity` is None for the generated token."""

    name: str
    roles: Collection[Role]
    signer: str
    identity: Identified | None
    answer_own: bool = False
    label: str = ""  # what the provider calls them

    @property
    def principal(self) -> str | None:
        return self.identity.principal if self.identity else None

    def may(self, right: Right) -> bool:
        return any(right in RIGHTS[role] for role in self.roles)

    def may_resolve(self, escalation: Escalation, action: str) -> bool:
        is_own_question = escalation.reason == "question" and escalation.principal == self.principal
        return self.may("review") or (self.answer_own and is_own_question and action == "answer")

    def require(self, right: Right) -> None:
        if not self.may(right):
            roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
            raise PlanwardError("forbidden", f"{self.name} may not {_IN_WORDS[right]}. That takes the role {roles}.")


def is_held_by_another(state: PlanState, viewer: Viewer) -> bool:
    """Whether somebody else's hold keeps the viewer from letting the plan go on."""
    return state.held and state.held_by != viewer.name and not viewer.may("operate")


def require_not_held_by_another(state: PlanState, viewer: Viewer) -> None:
    if is_held_by_another(state, viewer):
        raise PlanwardError("forbidden", f"{state.held_by} has held this plan. An operator can let it go on.")


class GuardedService:
    """Checks the viewer's rights, then calls the service. To read a plan: `require_visible`, then `unguarded`."""

    def __init__(self, service: Service, configuration: Configuration) -> None:
        self.unguarded, self._gate = service, configuration.gate
        self.limits = configuration.gate.limits()
        self.public_url = configuration.settings.public_url
        self._own_tools = configuration.gate.listings()

    def tools(self, viewer: Viewer) -> dict[str, Listing]:
        """By `name@version`. A viewer without the `see` right gets only those that they may call."""
        tools = self._catalog() if viewer.may("see") else open_to(self._catalog(), viewer.principal)
        return {pin: tool for pin, tool in sorted(tools.items()) if not pin.startswith("model:")}

    def tools_to_call(self, viewer: Viewer) -> dict[str, Listing]:
        return to_call(self._catalog(), viewer.principal) if viewer.may("submit") else {}

    async def call(self, viewer: Viewer, request: CallRequest, wait: float, trace: str | None = None) -> CallResult:
        viewer.require("submit")
        caller = Caller(viewer.signer if viewer.identity else None, viewer.identity, trace)
        return await self.unguarded.call_for(caller, request, wait)

    async def call_result(self, viewer: Viewer, plan_id: str, wait: float) -> CallResult:
        """Only for its own caller, since a later call depends on whether that one has been given the result."""

        def require_own() -> None:
            if not self._owns(viewer, plan_id):
                raise PlanwardError("not_found", f"{viewer.name} has made no call {quoted(plan_id, 210)}.")

        return await self.unguarded.call_result_async(plan_id, wait=wait, check=require_own)

    def check(self, viewer: Viewer, data: Json) -> tuple[ExecutionPlan, Preflight]:
        """Raises `invalid_plan` with every problem, or `denied` if one is a tool that the viewer may not call."""
        viewer.require("submit")
        found = Preflight()

        def against_tools(plan: ExecutionPlan) -> list[Problem]:
            nonlocal found
            if catalog := self._catalog():  # empty until a worker has started, which then does this check
                found = self._gate.inspect(plan, viewer.principal, datetime.now(UTC).date(), lambda: catalog)
            return [*found.denials, *found.problems]

        try:
            return parse_plan(data, unsound, against_tools, limits=self.limits), found
        except PlanwardError as error:
            raise PlanwardError("denied" if found.denials else error.code, error.message, error.problems) from None

    def submit(self, viewer: Viewer, data: Json, trace: str | None = None) -> tuple[str, bool]:
        """The plan's id, and whether it is new."""
        try:
            plan, _ = self.check(viewer, data)
        except PlanwardError as error:
            # Resubmitting a stored plan still succeeds if its tools have since been removed or denied.
            if error.code not in ("invalid_plan", "denied") or not self._has_own(viewer, data):
                raise
            plan = parse_plan(data, unsound, limits=self.limits)
        return self.unguarded.submit_checked(plan, viewer.signer if viewer.identity else None, trace, viewer.identity)

    def upload(self, viewer: Viewer, content: Content, name: str, type: str | None, tenant: str | None) -> File:
        viewer.require("submit")
        files = self.unguarded.files(viewer.principal, tenant, self.limits)
        if why := self._gate.authorization.forbids_tenant(viewer.principal, tenant):
            raise PlanwardError("denied", why)
        return files.save(content, name, type)

    def download(self, viewer: Viewer, plan_id: str, digest: str, name: str | None) -> tuple[File, BinaryIO]:
        own = self.require_visible(viewer, plan_id)
        return self.unguarded.open_file(plan_id, digest, name, None if own else self.mask_for(viewer, plan_id))

    def plans(
        self, viewer: Viewer, wanted: PlanFilter, limit: int, after: str | None, *, with_data: bool = True
    ) -> Page[PlanSummary]:
        """A plan is matched as the viewer sees it. Leaving out goals and metadata spares the work of masking them."""
        if not viewer.may("see"):
            return self.unguarded.record.page(replace(wanted, principal=viewer.principal), limit, after)
        sensitive = self.sensitive() if with_data else set()

        def is_own(plan: PlanSummary) -> bool:
            stored = self.unguarded.stored
            return self._owns(viewer, plan.plan_id) and not stored.is_superseded(plan.plan_id, submitted_of(plan))

        def shown(plan: PlanSummary) -> PlanSummary:
            if not (plan.goal or plan.metadata) or (with_data and is_own(plan)):
                return plan
            try:
                if with_data:
                    mask = self.unguarded.mask(plan.plan_id, sensitive, submitted_of(plan))
                    return plan.model_copy(update={"goal": mask(plan.goal), "metadata": mask(plan.metadata)})
            except PlanwardError as error:
                if error.code not in ("not_found", "newer_format"):
                    raise
            return plan.model_copy(update={"goal": None, "metadata": {}})

        return self.unguarded.record.page(wanted, limit, after, shown)

    def decisions(self, viewer: Viewer, plan_id: str) -> list[Decision]:
        own, decisions = self.require_visible(viewer, plan_id), self.unguarded.record.decisions(plan_id)
        if own or all(one == one.without_data() for one in decisions):  # as those of an erased plan are
            return decisions
        mask = self.mask_for(viewer, plan_id)
        return [one.model_copy(update={name: mask(getattr(one, name)) for name in one.DATA}) for one in decisions]

    def require_visible(self, viewer: Viewer, plan_id: str) -> bool:
        """Raises `not_found` for a plan that the viewer may not see. Returns whether it is their own."""
        own = self._owns(viewer, plan_id)
        if not (own or viewer.may("see")):
            raise PlanwardError("not_found", f"There is no plan {quoted(plan_id, 210)}.")
        return own

    def require_control(self, viewer: Viewer, plan_id: str) -> None:
        if not self.require_visible(viewer, plan_id):
            viewer.require("operate")

    def key_sharers(self, viewer: Viewer, plan_id: str) -> dict[str, list[str]]:
        return self.unguarded.key_sharers(plan_id) if viewer.may("see") else {}

    def mask_for(self, viewer: Viewer, plan_id: str) -> Mask:
        """A plan's sender gets its data whole, as on a results queue. Others do not see what is sensitive."""
        if self.require_visible(viewer, plan_id):
            return Mask()
        return self.unguarded.mask(plan_id, self.sensitive())

    def sensitive(self) -> set[str]:
        """The fields that any tool marks."""
        return {name for tool in self._catalog().values() for name in tool.spec.sensitive}

    def steer(
        self,
        viewer: Viewer,
        plan_id: str,
        command: Command,
        note: str | None = None,
        check: Callable[[PlanState], None] | None = None,
    ) -> None:
        """`check` is given the state that the command will act on, and refuses by raising."""
        self.require_control(viewer, plan_id)
        if problems := list(json_problems({"note": note})):
            raise PlanwardError.listing("invalid_input", problems)

        def permit(state: PlanState) -> None:
            if command != "hold":
                require_not_held_by_another(state, viewer)
            if check:
                check(state)

        is_checked = check or (command != "hold" and not viewer.may("operate"))  # which takes a look at the whole plan
        self.unguarded.steer(plan_id, command, by=viewer.name, note=note, check=permit if is_checked else None)

    def signal(self, viewer: Viewer, plan_id: str, name: str, data: Json) -> None:
        self.require_control(viewer, plan_id)
        self.unguarded.signal(plan_id, name, data)

    def erase(self, viewer: Viewer, plan_id: str, note: str | None = None) -> None:
        self.require_visible(viewer, plan_id)
        viewer.require("operate")
        self.unguarded.record.erase(plan_id, by=viewer.name, note=note)

    def erase_matching(
        self, viewer: Viewer, wanted: PlanFilter, after: str | None, note: str | None
    ) -> tuple[Erasure, str | None]:
        """One page of what the viewer would find. Also returns the cursor of the next."""
        viewer.require("operate")
        page = self.plans(viewer, wanted, _ERASED_AT_ONCE, after)
        letters = PlanFilter() if page.next else wanted
        return self.unguarded.record.erase_all(page.items, letters, by=viewer.name, note=note), page.next

    def groups(
        self,
        viewer: Viewer,
        tool: str | None = None,
        reason: str | None = None,
        tenant: str | None = None,
        *,
        closed: bool = False,
    ) -> dict[Group, int]:
        """The open, or the closed, escalations that the viewer may see, counted. `tool` is a name or a glob."""
        if reason:
            require_reason(reason)
        counts = self.unguarded.closed_groups(tenant) if closed else self.unguarded.escalation_groups(tenant)
        return {
            group: count
            for group, count in counts.items()
            if viewer.may("see") or group.principal == viewer.principal
            if is_about(group.tool or NO_TOOL, tool) and (not reason or group.reason == reason)
        }

    def escalations_of(self, viewer: Viewer, plan_id: str) -> list[Escalation]:
        self.require_visible(viewer, plan_id)
        return sorted(self.unguarded.escalations(plan_id), key=place_of)

    def escalation(self, viewer: Viewer, escalation_id: str) -> tuple[Escalation, bool]:
        """An escalation, and whether it is open."""
        found = self.unguarded.find_escalation(escalation_id)
        if not found or not (viewer.may("see") or found.principal == viewer.principal):
            raise PlanwardError("not_found", f"There is no escalation {quoted(escalation_id)}.")
        return self.unguarded.as_it_stands(found), self.unguarded.is_open(escalation_id)

    def amendment_problems(self, escalation: Escalation, args: Json) -> list[Problem]:
        """What the tool's schema refuses in them, or else the rule that would deny them."""
        if problems := self.unguarded.amendment_problems(escalation, args, self._gate.registry, self._catalog()):
            return problems
        denial = self.unguarded.amendment_denial(escalation, args, self._gate)
        return [Problem(("args",), denial)] if denial else []

    def to_resolve(self, viewer: Viewer, escalation_id: str, action: str) -> tuple[Escalation, bool]:
        """As `escalation`, if the viewer may choose that action for it."""
        if not viewer.answer_own:
            viewer.require("review")
        escalation, is_open = self.escalation(viewer, escalation_id)
        if not viewer.may_resolve(escalation, action):
            viewer.require("review")
        return escalation, is_open

    def resolve(self, viewer: Viewer, escalation_id: str, action: str, **details: Json) -> None:
        """`details` are `args`, `output`, `answer` and `note`."""
        escalation, _ = self.to_resolve(viewer, escalation_id, action)
        if details.get("args") is not None and (problems := self.amendment_problems(escalation, details["args"])):
            raise PlanwardError.listing("invalid_input", problems)
        self.unguarded.decide(escalation_id, review.Decision(action, viewer.name, **details))

    def stop_switches(self, viewer: Viewer) -> dict[str, Json]:
        viewer.require("see")
        return self.unguarded.stop_switches()

    def stopped_for(self, viewer: Viewer) -> dict[str, Json]:
        """The stop switches. A viewer without the `see` right gets only the names of those that stop their calls."""
        stopped = self.unguarded.stop_switches()
        if viewer.may("see") or not stopped:
            return stopped
        pins, forbids = self.tools(viewer), self._gate.authorization.forbids_tenant
        return {
            name: None
            for name in stopped
            for pattern, tenant in [pattern_and_tenant(name)]
            if any(matches(pin, pattern) for pin in pins) and not (tenant and forbids(viewer.principal, tenant))
        }

    def hold_tools(self, viewer: Viewer, pattern: str, note: str | None = None, tenant: str | None = None) -> None:
        viewer.require("operate")
        self.unguarded.require_a_tool(pattern)
        self.unguarded.hold_tools(pattern, by=viewer.name, note=note, tenant=tenant)

    def resume_tools(self, viewer: Viewer, pattern: str, note: str | None = None, tenant: str | None = None) -> None:
        viewer.require("operate")
        self.unguarded.resume_tools(pattern, by=viewer.name, note=note, tenant=tenant)

    def schedules(self, viewer: Viewer, name: str | None = None) -> list[ListedSchedule]:
        viewer.require("see")
        return self.unguarded.schedules(name)

    def switch_schedule(self, viewer: Viewer, name: str, *, pause: bool, note: str | None) -> None:
        viewer.require("operate")
        self.unguarded.switch_schedule(name, pause=pause, by=viewer.name, note=note)

    def run_schedule(self, viewer: Viewer, name: str, at: datetime, note: str | None) -> tuple[str, bool]:
        viewer.require("operate")
        return self.unguarded.run_schedule(name, by=viewer.name, at=at, note=note)

    def metrics(self, viewer: Viewer) -> bytes:
        viewer.require("see")
        return self.unguarded.metrics()

    def _catalog(self) -> dict[str, Listing]:
        return self._own_tools | self.unguarded.catalog()

    def _owns(self, viewer: Viewer, plan_id: str) -> bool:
        return viewer.may("submit") and self.unguarded.is_from(plan_id, viewer.principal)

    def _has_own(self, viewer: Viewer, data: Json) -> bool:
        """Whether the viewer has a plan with this one's id."""
        plan_id = data.get("plan_id") if isinstance(data, dict) else None
        if not isinstance(plan_id, str | int) or any(json_problems(plan_id)):
            return False
        return viewer.may("submit") and self.unguarded.is_from(str(plan_id), viewer.principal, or_archived=False)


def masked(report: Report, mask: Mask) -> Report:
    """Only data is masked. Ids, statuses and kinds stay, since programs read them."""
    hidden = {name: mask(value) for name, value in report if name in _DATA}
    if report.error:
        hidden["error"] = report.error.model_copy(update={"message": mask(report.error.message)})
    if isinstance(report, StateSnapshot):
        hidden["inputs"] = mask.inputs(report.inputs)
        hidden["steps"] = {step_id: masked(step, mask) for step_id, step in report.steps.items()}
    return report.model_copy(update=hidden)
