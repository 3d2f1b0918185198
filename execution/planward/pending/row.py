"""A plan that waits in an application's database. Making one needs no Redis."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from typing import Any, TypedDict

from planward import traceparent
from planward.contracts.controls import fingerprint
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan, unsound

TABLE = "planward_pending_plans"

Plan = ExecutionPlan | Mapping[str, Any]


class Row(TypedDict):
    id: str  # random: a serial number can be used again, and a slow relay would then delete another plan
    plan_id: str
    plan: str
    signer: str | None
    trace: str | None
    created_at: float


def row_for(plan: Plan, token: str | None) -> Row:
    """Raises as `Client.submit` does for a bad plan."""
    checked = parse_plan(dict(plan) if isinstance(plan, Mapping) else plan, unsound)
    token = token or os.environ.get("PLANWARD_TOKEN")
    return Row(
        id=uuid.uuid4().hex,
        plan_id=checked.plan_id or str(uuid.uuid4()),
        plan=json.dumps(checked.model_dump(mode="json", exclude_defaults=True)),
        signer=fingerprint(token) if token else None,
        trace=traceparent.current(),
        created_at=time.time(),
    )
