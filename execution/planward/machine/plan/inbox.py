"""A plan's inbox, for what must not lose to the workers' commits.

A stop is a decision on every step, so on a busy plan it could lose for ever. It is therefore posted here, to a shared
value that every commit compares, and whoever decides next obeys it first: see `commands.py`.
"""

from typing import Literal, NotRequired, TypedDict

from planward.machine.job import PLAN
from planward.machine.state import PlanState
from planward.machine.transaction import SharedTransaction

INBOX = "inbox:"  # before a plan's id


class Sender(TypedDict):
    signer: str | None
    principal: str | None
    tenant: str | None


class Stop(TypedDict):
    command: Literal["hold", "cancel", "rollback", "reject", "continue"]
    by: str  # who, or for `continue` which plan
    note: str | None
    job: NotRequired[str]  # whose approval is rejected
    holder: NotRequired[str | None]  # it is dropped if somebody else has held the plan by then
    at: NotRequired[float]  # when it was first given, if the store had lost it
    sender: NotRequired[Sender]  # and then whose plan it was for, since anybody may take the id of a lost plan


def sender_of(state: PlanState) -> Sender:
    return Sender(signer=state.signer, principal=state.principal, tenant=state.tenant)


def is_for(state: PlanState, stop: Stop) -> bool:
    """A plan that was stopped before its acceptance may have been known only by its token."""
    if not (sender := stop.get("sender")):
        return True
    return sender["tenant"] == state.tenant and (
        sender["principal"] == state.principal or sender["signer"] == state.signer
    )


def post(tx: SharedTransaction, plan_id: str, stop: Stop) -> None:
    if stop not in (waiting := tx.shared(INBOX + plan_id) or []):
        tx.share(INBOX + plan_id, [*waiting, stop], expires=True)
        tx.wake_ups.append((plan_id, PLAN))
