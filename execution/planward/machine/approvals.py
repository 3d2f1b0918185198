"""Counting a call's approvals against the rules that it meets.

An approval is of one tool with one set of arguments, under the rules that its case named. Each decision closes its
case, and one that leaves approvals missing opens the next, so a case's id always stands for what its reader saw.
"""

from collections.abc import Iterable, Sequence

from planward.contracts.people import is_among, same_person
from planward.machine import events as e
from planward.machine.job import Approval, Job
from planward.machine.state import PlanState


def given(state: PlanState, job: Job) -> list[Approval]:
    """Those of the call that the job has prepared. The plan's own principal may amend it, but never counts."""
    own = (one for one in job.request.approvals if (one.tool, one.args) == (job.tool, job.args))
    return [one for one in own if not same_person(one.by, state.principal)]


def missing(rule: e.Rule, approvals: Sequence[Approval]) -> int:
    """However many have approved, one of them must have been told of the rule."""
    counted = [one for one in approvals if is_among(one.by, rule.reviewers)]
    was_shown = any(one.rules is None or rule.name in one.rules for one in counted)
    return max(rule.approvers - len(people(counted)), 0 if was_shown else 1)


def needed(state: PlanState, job: Job, rules: Iterable[e.Rule]) -> int:
    """The fewest further approvers that could satisfy all of these rules."""
    return max((missing(rule, given(state, job)) for rule in rules), default=0)


def people(approvals: Iterable[Approval]) -> list[str]:
    names: list[str] = []
    for approval in approvals:
        if not any(same_person(approval.by, name) for name in names):
            names.append(approval.by)
    return names


def approvers(state: PlanState, job: Job, opened: e.Escalated) -> list[str]:
    """Who counts already towards the rules that the case waits for, or has satisfied another of its rules."""
    so_far, rules = given(state, job), opened.rules or ()
    counting = [rule for rule in rules if rule.approvers > 1 or not missing(rule, so_far)]
    names = people(one for one in so_far if any(is_among(one.by, rule.reviewers) for rule in counting))
    return names if needed(state, job, rules) else []


def merged(rules: Iterable[e.Rule]) -> tuple[e.Rule, ...]:
    """Each name once, as it was last seen, since a deploy may have changed it."""
    return tuple({rule.name: rule for rule in rules}.values())


def binding(state: PlanState, job: Job) -> tuple[e.Rule, ...]:
    """The strict rules that the job has met, or a procedure around it, or the write that it undoes."""
    write = state.jobs[job.undoes or job.id]
    return tuple(rule for one in (*state.above(write), write, job) for rule in one.request.rules)


def reviewers(state: PlanState, job: Job, opened: e.Escalated) -> list[str]:
    """Globs of who may decide the case. With none, any reviewer may."""
    if opened.reason == "late_effect":
        return []
    rules = opened.rules or [rule for rule in merged(binding(state, job)) if rule.reviewers]
    # Those whom a rule names count for a rule that names nobody, too. Others have a say only if it asks for more.
    named = max((rule.approvers for rule in rules if rule.reviewers), default=0)
    if any(rule.approvers > named for rule in rules):
        return []
    return list(dict.fromkeys(glob for rule in rules for glob in rule.reviewers))


def objection(state: PlanState, job: Job, opened: e.Escalated, action: str, by: str, *, amends: bool) -> str | None:
    """Why this person may not decide so, if they may not."""
    is_sender = same_person(by, state.principal)
    if action == "approve" and is_sender:
        return f"{by} submitted this plan, so somebody else must approve it."
    if not is_among(by, globs := reviewers(state, job, opened)) and not (action == "answer" and is_sender):
        return f"{by} may not decide this escalation. Its reviewers are {', '.join(globs)}."
    if action != "approve" or amends:
        return None
    so_far = given(state, job)
    with_theirs = [*so_far, Approval(by, job.tool, job.args, None)]
    unmet = [rule for rule in opened.rules or () if missing(rule, so_far)]
    if not unmet or any(missing(rule, with_theirs) < missing(rule, so_far) for rule in unmet):
        return None
    if any(same_person(by, one.by) for one in so_far):
        return f"{by} counts as an approver of these arguments already, so somebody else must approve them."
    return f"The rule {unmet[0].name} still needs an approver, and its reviewers are {', '.join(unmet[0].reviewers)}."


def is_divided(state: PlanState, job: Job, opened: e.Escalated) -> bool:
    """Whether the case waits for rules with different reviewers, so that one more approval may not be enough."""
    return len({rule.reviewers for rule in opened.rules or () if rule.reviewers and needed(state, job, [rule])}) > 1


def question(rules: Iterable[e.Rule]) -> str:
    def sentences(rule: e.Rule) -> str:
        asks = "approval" if rule.approvers == 1 else f"the approval of {rule.approvers} people"
        among = f", from {' or '.join(rule.reviewers)}" if rule.reviewers else ""
        return f"The rule {rule.name} asks for {asks}{among}. {rule.message}".rstrip()

    return " ".join(map(sentences, rules))
