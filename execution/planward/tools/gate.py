"""The one path of every call: what is checked before the intent, the call itself, and what is made of its reply."""

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import islice, starmap
from typing import Any

from planward.contracts.conditions import BadCondition, bounded_expression
from planward.contracts.controls import Controls
from planward.contracts.errors import Problem
from planward.contracts.limits import Limits
from planward.contracts.plan import ExecutionPlan
from planward.contracts.policy import Lookup, Verify
from planward.contracts.references import Scope, resolve, resolve_key
from planward.contracts.soundness import in_plan_order, unsound
from planward.contracts.values import Json, json_problems
from planward.machine.events import Accepted, Described, Identified
from planward.machine.facts import Facts, Listing, model_named, name_of
from planward.machine.masking import Mask
from planward.machine.ports import Admission, Call, Outcome, Refusal, Request
from planward.machine.state import UNDO
from planward.tools.authority import Authority, hook_view, may_not_call
from planward.tools.confinement import Confinement
from planward.tools.declaration import ToolContext
from planward.tools.hooks import Hook
from planward.tools.preflight import Preflight, calls_in, preflight
from planward.tools.redaction import Redactor
from planward.tools.registry import Registered, Registry
from planward.tools.replies import MAX_MESSAGE, judge_error, judge_lookup, judge_reply, judge_verification, summary

WaitFor = Callable[[Awaitable[Any]], Any]
Tell = Callable[[str, str], None]

log = logging.getLogger(__name__)
_confinement = Confinement()


class Gate:
    """`queues` are those whose calls this worker makes, by default all that its tools are routed to."""

    def __init__(
        self,
        registry: Registry,
        redact: Redactor,
        controls: Controls | None = None,
        hooks: Sequence[Hook] = (),
        queues: Collection[str | None] | None = None,
    ) -> None:
        self.registry, self.redact, self.hooks = registry, redact, hooks
        self.queues = list(dict.fromkeys(queues or [None, *(entry.policy.queue for entry in registry)]))
        self.authority = Authority(controls or Controls(), registry, hooks)
        self._after_call = [hook.function for hook in hooks if hook.moment == "after"]

    def identify(self, signer: str | None) -> Identified | None:
        return self.authority.identify(signer)

    def examine(
        self, plan: ExecutionPlan, principal: str | None, today: date, catalog: Callable[[], dict[str, Listing]]
    ) -> list[Accepted | Described]:
        found = self.inspect(plan, principal, today, catalog)
        if problems := in_plan_order([*found.denials, *unsound(plan), *found.problems]):
            raise Refusal("denied" if found.denials else "invalid_plan", "\n".join(map(str, problems)))
        for warning in found.warnings:
            log.warning("%s", warning)
        return [Accepted(found.pins, tuple(found.warnings)), *starmap(Described, found.facts.items())]

    def inspect(
        self, plan: ExecutionPlan, principal: str | None, today: date, catalog: Callable[[], dict[str, Listing]]
    ) -> Preflight:
        """With this worker's tools, or if they will not do, with other workers' too."""
        found = self._inspect(plan, principal, today, {})
        if found.problems or found.denials:
            names = {name_of(call.tool) for _, call in calls_in(plan)}
            names |= {name_of(model_named(step.agent.model)) for step in plan.steps if step.agent}
            others = {pin: tool for pin, tool in catalog().items() if name_of(pin) in names and not self.facts(pin)}
            return self._inspect(plan, principal, today, others) if others else found
        return found

    def _inspect(
        self, plan: ExecutionPlan, principal: str | None, today: date, others: dict[str, Listing]
    ) -> Preflight:
        registry = self.registry.with_others(others) if others else self.registry
        found = preflight(plan, registry, today, self.limits())

        def forbids(entry: Registered) -> str | None:
            if entry.pin not in others:
                return self.authority.forbids(principal, entry)
            allowed = others[entry.pin].principals  # this worker's allow-lists cannot name a tool that it lacks
            return None if allowed is None or principal in allowed else may_not_call(principal, entry)

        found.denials = [
            Problem(location, why)
            for location, call in calls_in(plan)
            if (entry := registry.find(call.tool)) and (why := forbids(entry))
        ]
        return found

    def listings(self) -> dict[str, Listing]:
        """This worker's part of the catalog."""
        return {
            entry.pin: Listing(
                facts=facts,
                description=entry.tool.description,
                input=self.redact(entry.tool.input.json_schema()),
                output=self.redact(entry.tool.output.json_schema()) if entry.tool.output else None,
                principals=self.authority.allowed(entry),
                **entry.policy.model_dump(mode="json", include={"deprecated", "slo"}),
            )
            for entry in (*self.registry, *self.registry.models.values())
            if (facts := self.registry.facts(entry.pin))
        }

    def serves(self, queue: str | None) -> bool:
        return queue in self.queues

    def holds(self, condition: str, scope: Scope) -> bool:
        confined = partial(_confinement.execute, seconds=self.limits().condition_time.total_seconds())
        try:
            return bounded_expression(condition).holds(scope, confined)
        except BadCondition as error:
            raise Refusal("invalid_args", str(error)) from None

    def limits(self) -> Limits:
        return self.authority.controls.limits

    def facts(self, tool: str) -> Facts | None:
        return self.registry.facts(tool)

    def check_arguments(self, tool: str, args: Json) -> None:
        problems = list(islice(json_problems(args, depth=self.limits().depth), 10))
        problems = problems or list(self.registry[tool].tool.input.violations(args))
        if problems:
            message = summary([problem.under("args") for problem in problems])
            raise Refusal("invalid_args", self._fit_to_store(message, tool, args))

    def admit(self, request: Request) -> Admission:
        try:
            if self.authority.reads_arguments:
                return self.authority.admit(replace(request, args=self._as_seen(request.tool, request.args)))
            return self.authority.admit(request)
        except Refusal as refusal:
            raise Refusal("denied", self._fit_to_store(str(refusal), request.tool, request.args)) from None

    def admit_request(self, request: Request) -> None:
        self.authority.run_hooks("request", request)

    def operator_key(self, tool: str, args: Json) -> str | None:
        template = self.registry[tool].policy.idempotency_key
        return None if template is None else resolve_key(template, {"args": self._as_seen(tool, args)})

    def follow_up(self, tool: str, role: str, scope: Scope) -> Json:
        return resolve(self.registry[tool].companions()[role].args, scope)

    def perform(self, call: Call, deadline: float, wait_for: WaitFor, tell: Tell = lambda kind, text: None) -> Outcome:
        """Make the call. Whatever the tool does, this returns an outcome. `wait_for` runs an async tool to its end."""
        outcome = self._call(call, deadline, wait_for, tell)
        subject, tool, args = self.registry[call.subject], call.intent.tool, call.args
        try:
            match subject.companions().get(call.intent.purpose):
                case Lookup() as lookup:
                    outcome = judge_lookup(lookup, subject.tool, outcome, call.scope, self.limits())
                    tool, args = call.subject, call.scope["args"]  # what it finds stands for the subject's reply
                case Verify() as verify:
                    outcome = judge_verification(verify, outcome, call.scope)
        except BadCondition as error:
            outcome = Outcome("ambiguous" if call.intent.purpose == "lookup" else "unmet", message=str(error))
        if outcome.kind == "success" and self._after_call and tool not in self.registry.models:
            outcome = self._run_hooks(Request(tool, args, call.plan_id, call.step_id, call.principal), outcome)
            if outcome.kind != "success" and call.intent.purpose == "lookup":
                outcome = replace(outcome, kind="misfit")
        if outcome.message:
            message = self._fit_to_store(outcome.message, call.subject, call.scope.get("args", call.args))
            outcome = replace(outcome, message=message)
        return outcome if (output := self.redact(outcome.output)) is outcome.output else replace(outcome, output=output)

    def _call(self, call: Call, deadline: float, wait_for: WaitFor, tell: Tell) -> Outcome:
        tool = self.registry[call.intent.tool].tool
        context = ToolContext(
            plan_id=call.plan_id,
            step_id=call.step_id,
            attempt=call.intent.attempt,
            idempotency_key=call.intent.key or call.scope.get("key", ""),
            effect=call.intent.effect,
            purpose="undo" if call.job.endswith(UNDO) and call.intent.purpose == "call" else call.intent.purpose,
            principal=call.principal,
            approved=call.approved,
            answer=deepcopy(call.answer),
            max_output_bytes=self.limits().output_size,
            deadline=deadline,
            tell=lambda kind, text: tell(kind, self._fit_to_store(str(text), call.intent.tool, call.args)),
        )
        try:
            reply = tool.call(tool.input.load(call.args), context)
            return judge_reply(tool, wait_for(reply) if inspect.isawaitable(reply) else reply, self.limits())
        except BaseException as error:  # a tool's SystemExit must not end the worker
            outcome = judge_error(error)
            if outcome.kind == "error" and log.isEnabledFor(logging.DEBUG):
                trace = self._fit_to_store(traceback.format_exc(limit=-8), call.intent.tool, call.args)
                log.debug("%s raised:\n%s", call.intent.tool, trace)
            return outcome

    def _run_hooks(self, request: Request, outcome: Outcome) -> Outcome:
        output = outcome.output
        for hook in self._after_call:
            try:
                changed = hook(hook_view(request), output)
            except BaseException as error:
                # The output is dropped, since the hook may be there to scrub it.
                return Outcome("invalid_output", message=f"The hook {hook.__name__} raised {type(error).__name__}.")
            output = output if changed is None else changed
        return judge_reply(None, output, self.limits())

    def _as_seen(self, tool: str, args: Json) -> Json:
        """Rules and keys judge what the tool will be given, or two spellings of one value would get past them."""
        try:
            return self.registry[tool].tool.input.as_seen(args)
        except Exception:  # a fallback claims the key of a call whose arguments were refused
            return args

    def _fit_to_store(self, message: str, tool: str, args: Json) -> str:
        """With no credential and no sensitive argument in it, and short."""
        masked: str = Mask(self.registry[tool].sensitive(), [args])(self.redact(message))
        return masked[:MAX_MESSAGE].encode(errors="replace").decode()
