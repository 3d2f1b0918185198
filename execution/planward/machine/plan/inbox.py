"""A plan's inbox, for what must not lose to the workers' commits.

A stop is a decision on every step, so on a busy plan it could lose for ever. It is therefore posted here, to a shared
value that every commit compares, and whoever decides next obeys it first: see `commands.py`.
"""

from typing import Literal, NotRequired, TypedDict

from planward.machine.job import PLAN
from planward.machine.transaction import SharedTransaction

INBOX = "inbox:"  # before a plan's id


class Stop(TypedDict):
    command: Literal["hold", "cancel", "rollback", "reject", "continue"]
    by: str  # who, or for `continue` which plan
    note: str | None
    job: NotRequired[str]  # whose approval is rejected
    holder: NotRequired[str | None]  # it is dropped if somebody else has held the plan by then
    at: NotRequired[float]  # when it was first given, if the store had lost it


def post(tx: SharedTransaction, plan_id: str, stop: Stop) -> None:
    if stop not in (waiting := tx.shared(INBOX + plan_id) or []):
        tx.share(INBOX + plan_id, [*waiting, stop], expires=True)
        tx.wake_ups.append((plan_id, PLAN))
