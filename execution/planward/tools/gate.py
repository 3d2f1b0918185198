"""The one path of every call: what is checked before the intent, the call itself, and what is made of its reply."""

import inspect
import logging
import secrets
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date
from functools import partial
from itertools import islice, starmap
from typing import TypeVar

from msgspec.structs import replace

from planward.blobs.files import Files
from planward.contracts import legacy_keys
from planward.contracts.conditions import BadCondition, Expression, bounded_expression
from planward.contracts.controls import Controls
from planward.contracts.equality import count_only, with_aliases, with_private
from planward.contracts.errors import PlanwardError, Problem, Rejected, Unavailable, did_you_mean
from planward.contracts.files import files_in
from planward.contracts.limits import Limits
from planward.contracts.plan import ExecutionPlan, all_steps
from planward.contracts.policy import Lookup, Verify
from planward.contracts.references import Scope, resolve_key
from planward.contracts.soundness import MAX_PROBLEMS, in_plan_order, unsound
from planward.contracts.values import Json, json_problems
from planward.machine.events import Accepted, Identified, Rule, ToolDescribed
from planward.machine.job import UNDO
from planward.machine.masking import Mask
from planward.machine.ports import Admission, Arguments, Call, Outcome, Proposal, Refusal
from planward.machine.tool_spec import Listing, ToolSpec, model_named, name_of
from planward.payloads import Redactor, has_redacted
from planward.tools import follow_ups
from planward.tools.authorization import Authorization, hook_view, may_not_call
from planward.tools.cel_sandbox import CelSandbox
from planward.tools.credentialed import Credentialed, Host
from planward.tools.declaration import ToolContext
from planward.tools.hooks import Hook
from planward.tools.preflight import Preflight, calls_in, preflight
from planward.tools.procedures import pinned_input
from planward.tools.registry import Registered, Registry
from planward.tools.replies import (
    MAX_MESSAGE,
    judge_error,
    judge_lookup,
    judge_poll,
    judge_reply,
    judge_verification,
    summary,
)
from planward.tools.resolvers import Resolvers, WaitFor
from planward.tools.schemas import Invalid

T = TypeVar("T")
Tell = Callable[[str, str], None]

log = logging.getLogger(__name__)
_A_TYPO = 0.8  # how alike two names must be. A denial must not send a model to some other tool.
_FOR_FETCHING = 0.8  # of a call's timeout. It gives up before the timeout would put a write in doubt.
_confinement = CelSandbox()


class Gate:
    """`queues` are those whose calls this worker makes, by default all that its tools are routed to."""

    def __init__(
        self,
        registry: Registry,
        redact: Redactor,
        controls: Controls | None = None,
        hooks: Sequence[Hook] = (),
        queues: Collection[str | None] | None = None,
        resolvers: Resolvers | None = None,
    ) -> None:
        self._resolvers = resolvers or Resolvers()
        self.registry, self.redact, self.hooks = registry, redact, hooks
        self.queues = list(dict.fromkeys(queues or [None, *(entry.policy.queue for entry in registry)]))
        self.authorization = Authorization(controls or Controls(), registry, hooks)
        self._after_call = [hook.function for hook in hooks if hook.moment == "after"]
        registry.outputs_may_change = bool(self._after_call)

    def identify(self, signer: str | None) -> Identified | None:
        return self.authorization.identify(signer)

    def examine(
        self,
        plan: ExecutionPlan,
        principal: str | None,
        today: date,
        catalog: Callable[[], dict[str, Listing]],
        is_a_call: bool = False,
    ) -> list[Accepted | ToolDescribed]:
        found = self.inspect(plan, principal, today, catalog)
        if is_a_call:  # its arguments are data, however much they look like a template
            found.problems = [problem for problem in found.problems if problem not in found.strict_only]
            found.warnings = found.deprecations
        if problems := in_plan_order([*found.denials, *islice(unsound(plan), MAX_PROBLEMS), *found.problems]):
            raise Refusal("denied" if found.denials else "invalid_plan", "\n".join(map(str, problems)))
        for notice in found.deprecations:
            log.warning("%s", notice)
        if others := len(found.warnings) - len(found.deprecations):  # they quote the plan
            log.info("The plan's status has %d warnings from its check.", others)
        public_url = self.authorization.controls.public_url if found.callbacks else None
        return [Accepted(found.pins, tuple(found.warnings), public_url), *starmap(ToolDescribed, found.specs.items())]

    def inspect(
        self, plan: ExecutionPlan, principal: str | None, today: date, catalog: Callable[[], dict[str, Listing]]
    ) -> Preflight:
        """With this worker's tools, or if they will not do, with other workers' too."""
        found = self._inspect(plan, principal, today, {})
        if found.problems or found.denials:
            names = {name_of(call.tool) for _, call in calls_in(plan)}
            names |= {name_of(model_named(step.agent.model)) for _, step in all_steps(plan.steps) if step.agent}
            lacking = {pin: tool for pin, tool in catalog().items() if not self.spec(pin)}
            names |= {name_of(tool.spec.verify or "") for pin, tool in lacking.items() if name_of(pin) in names}
            others = {pin: tool for pin, tool in lacking.items() if name_of(pin) in names}
            others = lacking if any(tool.spec.procedure for tool in others.values()) else others
            return self._inspect(plan, principal, today, others) if others else found
        return found

    def _inspect(
        self, plan: ExecutionPlan, principal: str | None, today: date, others: dict[str, Listing]
    ) -> Preflight:
        def may_call(entry: Registered) -> bool:
            if entry.listing:  # this worker's allow-lists cannot name a tool that it lacks
                return entry.listing.is_open_to(principal)
            return self.authorization.allows(principal, entry.pin)

        registry = (self.registry.with_others(others) if others else self.registry).showing(may_call)
        controls = self.authorization.controls
        strict = principal in controls.principals and controls.principals[principal].strict
        found = preflight(plan, registry, today, self.limits(), strict=strict)
        if found.callbacks and not controls.public_url:
            found.problems.append(
                Problem(found.callbacks, "A callback needs public_url in the workers' configuration.")
            )

        # A name outside `allow` gets one answer, whether or not there is such a tool.
        denied = {
            location: may_not_call(principal, call.tool) + did_you_mean(call.tool, registry.names(), _A_TYPO)
            for location, call in calls_in(plan)
            if not (registry.find(call.tool) or self.authorization.allows(principal, call.tool))
        }
        found.denials = list(starmap(Problem, denied.items()))
        found.problems = [problem for problem in found.problems if problem.location not in denied]
        if why := self.authorization.forbids_tenant(principal, plan.tenant):
            found.denials.append(Problem(("tenant",), why))
        return found

    def listings(self) -> dict[str, Listing]:
        """This worker's part of the catalog."""
        return {
            entry.pin: Listing(
                spec=spec,
                description=entry.tool.description,
                input=self.redact(entry.tool.input.json_schema()),
                output=self.redact(self._published_output(entry)),
                principals=self.authorization.allowed(entry),
                title=entry.tool.title,
                annotations=entry.tool.annotations,
                undo_reads=entry.policy.undo.output_paths if entry.policy.undo else (),
                **entry.policy.model_dump(mode="json", include={"deprecated", "slo"}),
            )
            for entry in (*self.registry, *self.registry.models.values())
            if (spec := self.registry.spec(entry.pin))
        }

    def _published_output(self, entry: Registered) -> Json:
        """With a hook at work, it does not claim to list every field."""
        return entry.tool.output.json_schema() if self._after_call and entry.tool.output else entry.output_schema

    def serves(self, queue: str | None) -> bool:
        return queue in self.queues

    def holds(self, condition: str, scope: Scope, took: Callable[[float], None] = lambda seconds: None) -> bool:
        return self._sandboxed(Expression.holds, condition, scope, took)

    def evaluate(self, expression: str, scope: Scope, took: Callable[[float], None]) -> Json:
        return self._sandboxed(Expression.evaluate, expression, scope, took)

    def _sandboxed(self, run: Callable[..., T], expression: str, scope: Scope, took: Callable[[float], None]) -> T:
        began = time.monotonic()
        confined = partial(_confinement.execute, seconds=self.limits().condition_time.total_seconds())
        try:
            return run(bounded_expression(expression), scope, confined)
        except BadCondition as error:
            raise Refusal("invalid_args", str(error)) from None
        finally:
            took(time.monotonic() - began)

    def new_secret(self) -> str:
        return secrets.token_hex(32)

    def repeat_window(self) -> float:
        return self.authorization.controls.repeat_window.total_seconds()

    def limits(self) -> Limits:
        return self.authorization.controls.limits

    def spec(self, tool: str) -> ToolSpec | None:
        return self.registry.spec(tool)

    def read(
        self, tool: str, given: Json, earlier: Json = None, *, legacy: bool = False, pinned: str | None = None
    ) -> Arguments:
        entry = self.registry[tool]
        problems: Sequence[Problem] = list(islice(json_problems(given, depth=self.limits().depth), 10))
        try:
            if not problems:
                for_tool, value = (pinned_input(pinned) if pinned else entry.tool.input).read(
                    given, earlier=earlier, legacy=legacy
                )
                problems = list(islice(json_problems(with_private(value)), 10))  # in what a validator has made
            if not problems:
                if entry.policy.same_if:
                    count_only(value, [path.split(".") for path in entry.policy.same_if])
                return Arguments(given, value, for_tool)
        except Invalid as invalid:
            problems = invalid.violations
        except Exception as error:  # it would be raised again on every wake-up, and the plan never end
            problems = [Problem((), f"They could not be read: {type(error).__name__}.")]
        message = summary([problem.under("args") for problem in problems])
        raise Refusal("invalid_args", self._fit_to_store(message, tool, given))

    def admit(self, request: Proposal) -> Admission:
        try:
            if self.authorization.reads_arguments:
                request = replace(request, args=with_aliases(request.args))
            return self.authorization.admit(request)
        except Refusal as refusal:
            raise Refusal("denied", self._fit_to_store(str(refusal), request.tool, request.args)) from None

    def strict_rules(self, request: Proposal, *, or_on_arguments: bool = False) -> tuple[Rule, ...]:
        return self.authorization.strict_rules(replace(request, args=with_aliases(request.args)), or_on_arguments)

    def denial(self, request: Proposal, *, is_an_undo: bool = False) -> str | None:
        why = self.authorization.denial(replace(request, args=with_aliases(request.args)), is_an_undo=is_an_undo)
        return why and self._fit_to_store(why, request.tool, request.args)

    def admit_request(self, request: Proposal) -> None:
        self.authorization.run_hooks("request", request)

    def operator_key(self, tool: str, args: Arguments) -> str | None:
        template = self.registry[tool].policy.idempotency_key
        return None if template is None else resolve_key(template, {"args": args.value})

    def legacy_keys(self, tool: str, given: Json) -> list[str] | None:
        instance = None
        with suppress(Refusal):
            instance = self.read(tool, given, legacy=True).for_tool
        template = self.registry[tool].policy.idempotency_key or ""
        return legacy_keys.spellings(template, {"args": legacy_keys.arguments(given, instance)})

    def follow_up(self, tool: str, role: str, args: Arguments, scope: Scope, *, legacy: bool) -> tuple[Json, Json]:
        call = self.registry[tool].companions()[role]
        of_call, of_follow_up = (
            follow_ups.Model(partial(self.read, name, legacy=legacy), self.registry[name].tool.input.validators())
            for name in (tool, call.tool)
        )
        return follow_ups.fill(call.args, scope, args, of_call, of_follow_up)

    def perform(
        self,
        call: Call,
        deadline: float,
        wait_for: WaitFor,
        tell: Tell = lambda kind, text: None,
        host: Host | None = None,
    ) -> Outcome:
        """Make the call. Whatever the tool does, this returns an outcome. `wait_for` runs an async tool to its end."""
        outcome = self._call(call, deadline, wait_for, tell, host or Host())
        tool, args = call.intent.tool, call.scope.get("args", call.args)
        had_credential = has_redacted(outcome.output)
        if call.intent.purpose != "call":
            outcome, tool = self._judge_check(call, outcome)
        if outcome.kind == "success" and self._after_call and tool not in self.registry.models:
            seen = with_aliases(args) if tool == call.subject else call.args
            request = Proposal(tool, seen, call.plan_id, call.step_id, call.principal, call.tenant)
            outcome = self._run_hooks(request, outcome)
            if outcome.kind != "success" and call.intent.purpose == "lookup":
                outcome = replace(outcome, kind="misfit")
        if call.poll:
            read = {**call.scope, "output": outcome.output}
            outcome = judge_poll(call.poll, outcome, lambda condition: self.holds(condition, read))
        if outcome.message:
            outcome = replace(outcome, message=self._fit_to_store(outcome.message, call.subject, [args, call.args]))
        if (output := self.redact(outcome.output)) != outcome.output or had_credential:
            return replace(outcome, output=output, redacted=True)
        return outcome

    def _judge_check(self, call: Call, outcome: Outcome) -> tuple[Outcome, str]:
        """What a lookup or a verification has found, and the tool whose reply that stands for."""
        subject = self.registry[call.subject]
        try:
            match subject.companions().get(call.intent.purpose):
                case Lookup() as lookup:
                    judge = partial(judge_reply, subject.tool, limits=self.limits(), legacy=call.is_legacy)
                    return judge_lookup(lookup, outcome, with_aliases(call.scope), judge), call.subject
                case Verify() as verify:
                    outcome = judge_verification(verify, outcome, with_aliases(call.scope))
        except BadCondition as error:
            outcome = Outcome("ambiguous" if call.intent.purpose == "lookup" else "unmet", message=str(error))
        return outcome, call.intent.tool

    def _call(self, call: Call, deadline: float, wait_for: WaitFor, tell: Tell, host: Host) -> Outcome:
        tool = self.registry[call.intent.tool].tool
        known = [call.args, call.scope.get("args")]
        own = Credentialed(self._resolvers, call, wait_for, host) if tool.credentials else None
        files = host.files(call)

        def fit(text: str) -> str:
            return self._fit_to_store(own.redact_message(text) if own else text, call.intent.tool, known)

        context = ToolContext(
            plan_id=call.plan_id,
            step_id=call.step_id,
            attempt=call.intent.attempt,
            idempotency_key=call.intent.key or call.scope.get("key", ""),
            effect=call.intent.effect,
            purpose="undo" if call.job.endswith(UNDO) and call.intent.purpose == "call" else call.intent.purpose,
            legacy=call.repeats_legacy,
            principal=call.principal,
            tenant=call.tenant,
            approved=call.approved,
            answer=None if call.answer is None else deepcopy(call.answer),
            max_output_bytes=self.limits().output_size,
            deadline=deadline,
            tell=lambda kind, text: tell(kind, fit(str(text))),
            _files=files,
        )
        try:
            args = deepcopy(call.args) if call.for_tool is None else call.for_tool
            if files and tool._takes_files:
                _fetch(files, call.args, deadline)
            subject = self.registry[call.subject].tool if own or call.settles_a_doubt else tool
            if call.settles_a_doubt and subject.credentials not in (None, tool.credentials):
                Credentialed(self._resolvers, call, wait_for, host).require_unmoved(tool, subject, context)
            if own:
                reply = own.reply(tool, subject, args, context)
            else:
                reply = tool.call(args, context)
                reply = wait_for(reply) if inspect.isawaitable(reply) else reply
            outcome = judge_reply(tool, reply, self.limits(), legacy=call.is_legacy)
        except BaseException as error:  # a tool's SystemExit must not end the worker
            outcome = judge_error(error)
            if outcome.kind == "error" and log.isEnabledFor(logging.DEBUG):
                log.debug("%s raised:\n%s", call.intent.tool, fit(traceback.format_exc(limit=-8)))
        finally:
            if files:
                files.close()
        if own:  # a reply that was a model has only now become data
            return replace(
                outcome, output=own.redact_output(outcome.output), message=own.redact_message(outcome.message)
            )
        return outcome

    def _run_hooks(self, request: Proposal, outcome: Outcome) -> Outcome:
        output = outcome.output
        for hook in self._after_call:
            try:
                changed = hook(hook_view(request), output)
            except BaseException as error:
                # The output is dropped, since the hook may be there to scrub it.
                return Outcome("invalid_output", message=f"The hook {hook.__name__} raised {type(error).__name__}.")
            output = output if changed is None else changed
        return judge_reply(None, output, self.limits())

    def _fit_to_store(self, message: str, tool: str, args: Json) -> str:
        """With no credential and no sensitive argument in it, and short."""
        masked: str = Mask(self.registry[tool].sensitive(), [args])(self.redact(message))
        return masked[:MAX_MESSAGE].encode(errors="replace").decode()


def _fetch(files: Files, args: Json, deadline: float) -> None:
    """Before the tool runs, while it is certain that a failure has had no effect."""
    try:
        files.fetch(files_in(args), _FOR_FETCHING * (deadline - time.monotonic()))
    except PlanwardError as error:
        raise (Unavailable if error.code == "blob_store_unavailable" else Rejected)(str(error)) from None
