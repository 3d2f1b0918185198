"""Submitting a plan if and only if a Django transaction commits.

Add "planward.django" to INSTALLED_APPS, and run `planward relay` on the database.
"""

from planward.pending.row import Plan, row_for

__all__ = ["submit"]


def submit(plan: Plan, *, using: str = "default", token: str | None = None) -> str:
    """Check a plan, write it in the current transaction of the database `using`, and return its id.

    `token`, or else PLANWARD_TOKEN, names its principal.
    """
    from planward.django.models import PendingPlan  # Django imports this package before it allows models

    row = row_for(plan, token)
    PendingPlan.objects.using(using).create(**row)
    return row["plan_id"]
