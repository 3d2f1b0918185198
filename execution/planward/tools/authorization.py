"""Who may call what: principals and their allow-lists, business rules, budgets and `before_call` hooks.

It fails closed: a rule, budget or hook that cannot be evaluated denies the call.
"""

import hmac
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from planward.contracts.conditions import BadCondition, expression
from planward.contracts.controls import Budget, Controls, Rule, fingerprint, signature
from planward.contracts.equality import plain
from planward.contracts.errors import Location, PlanwardError, Problem, did_you_mean, quoted, spell
from planward.contracts.references import Scope
from planward.machine import events as e
from planward.machine.events import Identified
from planward.machine.ports import Admission, Cost, Proposal, Refusal
from planward.machine.tool_spec import matches, name_of, version_of
from planward.tools.hooks import Deny, Hook, ToolCall
from planward.tools.registry import Registered, Registry
from planward.tools.schemas import has_field

_LARGEST_AMOUNT = Decimal("1e400")  # larger than any float, and short enough to print


class Authorization:
    def __init__(self, controls: Controls, registry: Registry, hooks: Sequence[Hook]) -> None:
        self.controls, self._registry = controls, registry
        self._hooks = hooks
        self.reads_arguments = bool(controls.rules or controls.budgets or any(h.moment == "before" for h in hooks))
        self._tokens = [
            (token.get_secret_value(), name) for name, p in controls.principals.items() for token in p.token
        ]
        self.signers = {
            fingerprint(token): Identified(name, tuple(dict.fromkeys(controls.principals[name].results)))
            for token, name in self._tokens
        }
        if problems := list(self._problems()):
            raise PlanwardError.listing("invalid_config", problems)

    def signer_of(self, text: str, presented: object) -> str | None:
        """The fingerprint of the token that has signed the text."""
        proof = str(presented).lower().encode(errors="replace")
        signed_by = [t for t, _ in self._tokens if hmac.compare_digest(signature(t, text).encode(), proof)]
        return fingerprint(signed_by[0]) if signed_by else None

    def identify(self, signer: str | None) -> Identified | None:
        if not self.controls.principals:
            return None
        for known, identified in self.signers.items():
            if hmac.compare_digest(known, signer or ""):
                if not self.controls.principals[identified.principal].submits:
                    raise Refusal("denied", f"{identified.principal} has no role that submits plans.")
                return identified
        raise Refusal("denied", "The plan does not prove a principal: its token or signature is missing or wrong.")

    def forbids(self, principal: str | None, entry: Registered) -> str | None:
        """Why the principal may not call the tool, if it may not."""
        return None if self.allows(principal, entry.pin) else may_not_call(principal, entry.tool.name)

    def allows(self, principal: str | None, tool: str) -> bool:
        """By the name alone, whether or not there is such a tool."""
        if not self.controls.principals:
            return True
        allowed = self.controls.principals[principal].allow if principal in self.controls.principals else []
        return any(matches(tool, pattern) for pattern in allowed)

    def forbids_tenant(self, principal: str | None, tenant: str | None) -> str | None:
        """Why the principal may not work for that tenant, or for none, if it may not."""
        if not (known := self.controls.principals.get(principal or "")) or known.may_name(tenant):
            return None
        if not known.tenants:
            return f"{principal} may not name a tenant, since the configuration gives it no tenants."
        # It lists none, since a model that works for one tenant may read it.
        return f"{principal} may not name the tenant {tenant}." if tenant else f"{principal} must name a tenant."

    def allowed(self, entry: Registered) -> tuple[str, ...] | None:
        """The principals that may call the tool. None if there are no principals, so that anybody may."""
        names = self.controls.principals
        return tuple(name for name in names if not self.forbids(name, entry)) if names else None

    def admit(self, request: Proposal) -> Admission:
        entry = self._registry[request.tool]
        if (granted := self._registry.find(request.procedure or request.tool)) is None:
            raise Refusal("denied", f"The call is part of {request.procedure}, which is no longer configured.")
        if why := self.forbids(request.principal, granted) or self._has_lost_its_tenant(request):
            raise Refusal("denied", why)
        if not self.reads_arguments:
            return Admission()
        scope = _scope_of(request)
        met = tuple(_journaled(rule) for rule in self._rules_for(request) if _asks(rule, scope))
        self.run_hooks("before", request)
        budgets = () if entry.procedure else self.controls.budgets  # its calls meet them
        costs = tuple(_cost(budget, scope) for budget in budgets if entry.matches(budget.tool))
        return Admission(met, costs)

    def strict_rules(self, request: Proposal, or_on_arguments: bool) -> tuple[e.Rule, ...]:
        def binds(rule: Rule) -> bool:
            if rule.then == "deny" or not (_journaled(rule).is_strict or (or_on_arguments and _reads_args(rule))):
                return False
            with suppress(Refusal):
                return _asks(rule, _scope_of(request))
            return True

        return tuple(map(_journaled, filter(binds, self._rules_for(request))))

    def denial(self, request: Proposal, *, is_an_undo: bool) -> str | None:
        """A rule that keeps plans from calling an undo's tool at all must not stop a rollback."""
        try:
            for rule in self._rules_for(request):
                if not is_an_undo or (rule.then == "deny" and _reads_args(rule)):
                    _asks(rule, _scope_of(request))
        except Refusal as refusal:
            return str(refusal)
        return None

    def _rules_for(self, request: Proposal) -> Iterator[Rule]:
        entry = self._registry[request.tool]
        return (rule for rule in self.controls.rules if entry.matches(rule.tool))

    def _has_lost_its_tenant(self, request: Proposal) -> str | None:
        """A plan that was accepted with no tenant goes on, so that giving a principal `tenants` breaks none."""
        return request.tenant and self.forbids_tenant(request.principal, request.tenant)

    def run_hooks(self, moment: str, request: Proposal) -> None:
        for hook in (hook.function for hook in self._hooks if hook.moment == moment):
            try:
                verdict = hook(hook_view(request))
            except BaseException as error:
                raise Refusal("denied", f"The hook {hook.__name__} raised {type(error).__name__}.") from None
            if isinstance(verdict, Deny):
                raise Refusal("denied", f"The hook {hook.__name__} denies the call: {verdict.reason}")
            if verdict is not None:
                raise Refusal("denied", f"The hook {hook.__name__} returned neither a Deny nor None.")

    def _problems(self) -> Iterator[Problem]:
        controls = self.controls
        for name, principal in controls.principals.items():
            for position, pattern in enumerate(principal.allow):
                yield from (
                    Problem(("principals", name, "allow", position), m) for m in self._registry.unmatched(pattern)
                )
        for token, name in self._tokens:
            if (other := self.signers[fingerprint(token)].principal) != name:
                yield Problem(("principals", name, "token"), f"{other} has the same token.")
        for position, rule in enumerate(controls.rules):
            yield from self._naming_problems(("rules", position), rule.tool, "when", rule.when)
        for position, budget in enumerate(controls.budgets):
            yield from self._naming_problems(("budgets", position), budget.tool, "sum", budget.sum)
            if (met := [entry for entry in self._registry if entry.matches(budget.tool)]) and all(
                one.procedure for one in met
            ):
                yield Problem(
                    ("budgets", position, "tool"), "A budget counts the calls inside a procedure. Name their tool."
                )
        for name, count in Counter(rule.name for rule in controls.rules).items():
            if count > 1 and any(rule.name == name and _journaled(rule).is_strict for rule in controls.rules):
                yield Problem(("rules",), f"{count} rules are named {quoted(name)}, and approvals are counted by name.")
        for name, count in Counter(budget.name for budget in controls.budgets).items():
            if count > 1:
                yield Problem(("budgets",), f"{count} budgets are named {quoted(name)}.")

    def _naming_problems(self, location: Location, pattern: str, field: str, condition: str) -> Iterator[Problem]:
        """Where a rule or a budget names a tool or an argument that does not exist."""
        tools = [entry.tool for entry in self._registry if entry.matches(pattern)]
        yield from (Problem((*location, "tool"), message) for message in self._registry.unmatched(pattern))
        for reference in expression(condition).references.values() if tools else ():
            root, *path = reference.path
            if root == "args" and not any(has_field(tool.input, path) for tool in tools):
                known = {name for tool in tools for name in tool.input.json_schema().get("properties", ())}
                message = (
                    f"{pattern} has no argument {quoted(spell(tuple(path)))}.{did_you_mean(path[0], known - {path[0]})}"
                )
                yield Problem((*location, field), message)


def may_not_call(principal: str | None, tool: str) -> str:
    name = tool if re.fullmatch(r"[\w.@-]{1,200}", tool) else quoted(tool)
    return f"{principal or 'A plan with no principal'} may not call {name}."


def hook_view(request: Proposal) -> ToolCall:
    return ToolCall(
        tool=name_of(request.tool),
        version=version_of(request.tool),
        args=plain(request.args),
        plan_id=request.plan_id,
        step_id=request.step_id,
        principal=request.principal,
        tenant=request.tenant,
    )


def _scope_of(request: Proposal) -> Scope:
    return {
        "args": request.args,
        "principal": request.principal,
        "tenant": request.tenant,
        "tool": name_of(request.tool),
        "plan_id": request.plan_id,
    }


def _asks(rule: Rule, scope: Scope) -> bool:
    """Whether the rule asks for approval. A Refusal if it denies the call."""
    try:
        applies = expression(rule.when).holds(scope)
    except BadCondition as error:
        raise Refusal("denied", f"The rule {rule.name} denies what it cannot judge: {error}") from None
    if applies and rule.then == "deny":
        raise Refusal("denied", f"The rule {rule.name} denies the call. {rule.message}".rstrip())
    return applies


def _reads_args(rule: Rule) -> bool:
    return any(reference.path[0] == "args" for reference in expression(rule.when).references.values())


def _journaled(rule: Rule) -> e.Rule:
    return e.Rule(rule.name, rule.approvers, tuple(rule.reviewers), rule.message)


def _cost(budget: Budget, scope: Scope) -> Cost:
    try:
        amount = expression(budget.sum).evaluate(scope)
    except BadCondition as error:
        raise Refusal("denied", f"The budget {budget.name} denies what it cannot count: {error}") from None
    window = None if isinstance(budget.per, str) else budget.per.total_seconds()
    with suppress(ArithmeticError):  # a Decimal is text in JSON
        if 0 <= (exact := Decimal(str(amount))) < _LARGEST_AMOUNT:
            return Cost(budget.name, exact, budget.max, window, budget.by == "tenant")
    raise Refusal("denied", f"The budget {budget.name} counts only numbers that are not negative.")
