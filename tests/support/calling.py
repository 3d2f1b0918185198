"""Single calls on the rig, as the service makes them. Nothing runs until a test wakes it."""

from planward import calls
from planward.contracts.controls import fingerprint
from planward.store.journal import Journal


class Caller:
    """It stands in for the service, and never waits."""

    def __init__(self, rig, token=None):
        self.rig, self.limits, self.tombstone = rig, rig.gate.limits, rig.store.tombstone
        self._caller = calls.Caller(token and fingerprint(token))

    def until(self, plan_id, look, timeout):
        return look()

    def store(self, tool="t.write", args=None, scope="chat", key=None, tenant=None, plan_id=None):
        request = calls.CallRequest(tool, {"ref": "a"} if args is None else args, scope, key, plan_id, tenant)
        stored = calls.store(self, Journal(self.rig.store), request, self._caller)
        self._notice_new_plans()
        return stored

    def result(self, plan_id):
        result = calls.Following(self, Journal(self.rig.store), plan_id, 0, is_patient=False).result()
        self._notice_new_plans()
        return result

    def _notice_new_plans(self):
        self.rig.states |= {plan: None for plan, entries in self.rig.journals.items() if entries}
        self.rig.refresh()
