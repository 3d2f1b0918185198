"""Taking plans off their queue with no moment at which a crash would lose one.

kombu pops a message and only then notes that it has it. So the plans queue is not given to Celery: each message is
moved atomically to a second list, and leaves that only once it is stored, as a plan or as a dead letter.
"""

import hashlib
import json
import logging
import uuid
from collections.abc import Callable

from planward import traceparent
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan
from planward.contracts.values import Json, digest, may_hold, parse_json
from planward.envelopes import DOORBELL, untyped
from planward.fault_points import reach
from planward.messaging.celery_protocol import SIGNATURE, TRACEPARENT, Message, Parse, longest_message, parse_within
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.redis import escalations, intake
from planward.store.redis.journals import Journals
from planward.tools.authorization import Authorization

log = logging.getLogger(__name__)

WHILE_FULL = 0.25  # seconds between looks at a store that takes no plans
_WAIT = 0.25
_SAMPLE = 10_000  # bytes of a body that is too large to keep


class Intake:
    def __init__(self, connection: Journals, authorization: Authorization) -> None:
        self._authorization, self._limits = authorization, authorization.controls.limits
        self._connection, self._journal = connection, Journal(connection)
        self._seen_before: set[bytes] = set()

    def has_room(self) -> bool:
        return self._connection.gauge.memory().takes_plans

    def take(self) -> float:
        """Wait briefly for one message. Returns the seconds to rest."""
        if not self.has_room():
            return WHILE_FULL
        if (raw := intake.take(self._connection, _WAIT)) is not None:
            reach("taken")
            self._store(raw)
        return 0

    def recover(self) -> None:
        """Store what was already taken at the last look and still is, because its worker died or had no room."""
        taken = {hashlib.sha256(raw).digest(): raw for raw in intake.taken(self._connection)}
        for name in taken.keys() & self._seen_before:
            self._store(taken[name])
        self._seen_before = set(taken)
        intake.merge_priorities(self._connection)  # last, since it raises if one of those keys holds no list

    def admit(self, raw: bytes) -> bool:
        """Store a message as a plan or a dead letter, once however often it comes. False if there is no room."""
        if not self.has_room():
            return False
        body, plan_id, tenant = raw, None, None
        try:
            message = Message.read(raw, self._limits)
            body = message.payload(self._limits)
            plan_id, plan, signer = self._read(raw, message, parse_json, untyped)
            tenant = plan.tenant
            self._journal.submit(plan_id, plan, signer, trace=traceparent.valid(message.header(TRACEPARENT)))
        except ValueError as error:
            self._dead_letter(raw, body, Error(kind="invalid_plan", message=f"{error}."), None, None)
        except PlanwardError as error:
            if error.code == "store_full":
                return False
            if error.code not in ("invalid_plan", "too_large", "plan_conflict"):
                raise
            self._dead_letter(raw, body, Error(kind=error.code, message=error.message), plan_id, tenant)
        except Exception as error:  # or this one message would hold up those behind it
            log.exception("A message met an unexpected error.", extra={"action": "internal_error"})
            cause = Error(kind="error", message=f"It raised {type(error).__name__}.")
            self._dead_letter(raw, body, cause, plan_id, tenant)
        return True

    def _read(
        self, raw: bytes, message: Message, parse: Parse, unwrap: Callable[[Json], Json]
    ) -> tuple[str, ExecutionPlan, str | None]:
        """The plan's id, the plan and its signer."""
        data, task_id = message.plan(self._limits, parse)
        if isinstance(data, str):
            signer = self._authorization.signer_of(data, message.header(SIGNATURE))
            data = parse_within(data.encode(errors="surrogatepass"), self._limits, parse)
        else:
            signer, data = None, unwrap(data) if may_hold(data, b"__type__") else data
        # A plan whose shape is right is stored whatever else is wrong, so that its sender gets a StateChange.
        plan = parse_plan(data, limits=self._limits)
        plan_id = plan.plan_id or (task_id or "")[:200] or str(uuid.UUID(hashlib.sha256(raw).hexdigest()[:32]))
        return plan_id, plan, signer

    def _was_stored_by_release_1(self, raw: bytes) -> bool:
        """Release 1 kept kombu's wrappers and rounded numbers. Refusing its repeat would invite a second run."""
        try:
            plan_id, plan, signer = self._read(raw, Message.read(raw, self._limits), json.loads, lambda data: data)
        except Exception:
            return False
        stored = Reader(self._connection, plan_id).state_or_tombstone()
        return stored is not None and (stored.content, stored.signer) == (digest(plan.content()), signer)

    def _store(self, raw: bytes) -> None:
        if raw == DOORBELL or self.admit(raw):
            intake.acknowledge(self._connection, raw, is_huge=len(raw) > longest_message(self._limits))

    def _dead_letter(self, raw: bytes, body: bytes, error: Error, plan_id: str | None, tenant: str | None) -> None:
        if error.kind in ("invalid_plan", "plan_conflict") and self._was_stored_by_release_1(raw):
            return
        log.warning("A message that cannot become a plan (%s) is kept as an escalation.", error.kind)
        if len(body) > self._limits.plan_size:
            body, kept = body[:_SAMPLE], f"{error.message} Only the first {_SAMPLE:,} bytes are kept."
            error = error.model_copy(update={"message": kept})
        escalations.dead_letter(self._connection, raw, body, error, plan_id, tenant)
