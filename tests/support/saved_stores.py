"""A store of each released format, with plans in every state. Every later version must open these files as they are.

`python -m support.saved_stores`, in tests/, saves one of today's format. Never save a released format again.
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from planward.machine.events import FORMAT
from planward.store.redis import keys
from support.bank import HANG, LOST_REPLY, Bank, Mishap, refusal
from support.deployment import Deployment, balance, send
from support.model_server import ModelServer, streamed
from support.processes import until

_UNDO = {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}
_VERIFY = {"tool": "bank.show", "args": {"id": "${output.id}"}, "within": "100ms"}
CONFIGURATION = {
    "retention": "3650d",
    "key_retention": "3650d",
    "public_url": "https://planward.example",
    "budgets": [{"name": "spend", "tool": "bank.send*", "sum": "${args.cents}", "max": 10_000, "per": "plan"}],
    "tools": {
        "*": {"breaker": {"failures": 1000}},
        "bank.send": _UNDO,
        "bank.send_keyed": {"concurrency": 2, "rate_limit": "100/s"},
        "bank.send_idempotent": {"verify": _VERIFY},
    },
}
STATUSES = {"queued", "running", "held", "escalated", "cancelling", "rolling_back"}
STATUSES |= {"success", "failed", "cancelled", "rolled_back"}

_GO = {"step_id": "go", "wait_for": "go"}
_AGENT = {
    "goal": "Pay",
    "allowed_actions": ["bank.send"],
    "output_keys": ["id"],
    "output_rules": {"id": {"action": "bank.send", "path": "id"}},
}
_SAID = ['{"finish": true}', '{"action": "bank.send", "args": {"ref": "agent", "cents": 1}}', '{"finish": true}']
_GROUP = [{"step_id": "sum", "compute": {"cents": "sum([1, 2])"}}, send("group-${item}", step_id="pay")]
_AT_REST = {
    "success": [send("named", idempotency_key="named"), send("no", when="false")],
    "erased": [send("erased")],
    "failed": [send("refused", fallback={"tool": "bank.send", "args": {"ref": "refused", "cents": 2}})],
    "rolled_back": [send("undo-done")],
    "rolling_back": [send("undo-stuck")],
    "approval": [send("approval", requires_approval=True)],
    "question": [{"tool": "py.ask"}],
    "exhausted": [send("exhausted", retry=0)],
    "unauthorized": [send("unauthorized")],
    "in_doubt": [send("in_doubt", idempotency_key="doubt")],
    "unverified": [send("unverified", "bank.send_idempotent")],
    "invalid_output": [send("invalid_output")],
    "late_effect": [{"tool": "py.stubborn", "timeout": "100ms"}],
    "looked_up": [send("looked_up", "bank.send_findable")],
    "items": [send("item-${item}", "bank.send_keyed", step_id="fan", for_each=["a", "b", "c"], parallel=1)],
    "groups": [{"step_id": "each", "for_each": ["a", "b", "c"], "parallel": 1, "steps": _GROUP}],
    "shared": [{"tool": "py.echo", "args": {"data": [n, "long " * 2000]}} for n in range(2)],
    "continued": [send("inherited"), send("declined")],
}
_UNDER_WAY = {
    "waiting": [{"step_id": "agent", "agent": _AGENT}, _GO, send("waiting")],
    "held": [{"sleep": "8s"}, send("held")],
    "cancelled": [_GO],
    "callback": [{"step_id": "tell", "tool": "py.echo", "args": {"data": "${callbacks.go}"}}, _GO, send("callback")],
    "stopped": [balance("main")],
    "retrying": [send("retrying", retry={"backoff": "16s"})],
    "calling": [send("calling", "bank.send_findable")],
    "cancelling": [send("cancelling", "bank.send_findable"), send("never")],
}
ENDINGS = {"failed": "failed"}  # of the plans that are not to succeed
ENDINGS |= dict.fromkeys(["rolled_back", "rolling_back"], "rolled_back")
ENDINGS |= dict.fromkeys(["cancelled", "cancelling", "continued"], "cancelled")
CALL = {"tool": "bank.send", "args": {"ref": "call", "cents": 1}, "scope": "thread", "tenant": "acme"}


def path_of(format):
    return Path(__file__).parents[1] / "fixtures" / f"store-format-{format}.json"


def covers(now, before):
    """Whether all that was reported before still is. A message may have gained fields."""
    if isinstance(before, dict):
        return all(name in now and covers(now[name], value) for name, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(covers, now, before))
    return now == before


def load(saved, site):
    commands = {"string": "SET", "list": "RPUSH", "set": "SADD", "hash": "HSET", "zset": "ZADD"}
    for key, (kind, parts) in saved["keys"].items():
        site.redis.client.execute_command(commands[kind], key, *parts)
    for transfer in saved["transfers"]:
        site.bank.book(transfer)


def _parts(redis, key):
    return {
        "string": lambda: [redis.get(key)],
        "list": lambda: redis.lrange(key, 0, -1),
        "set": lambda: sorted(redis.smembers(key)),
        "hash": lambda: [part for pair in redis.hgetall(key).items() for part in pair],
        "zset": lambda: [part for name, at in redis.zrange(key, 0, -1, withscores=True) for part in (int(at), name)],
    }[redis.type(key)]()


def _run_plans(site, bank, client):
    bank.plan("send", "refused", refusal(422), refusal(422))
    bank.plan("send", "declined", refusal(422))
    bank.plan("reverse", "undo-stuck", refusal(401))
    for ref, mishap in {
        **dict.fromkeys(("in_doubt", "looked_up"), LOST_REPLY),
        **dict.fromkeys(("exhausted", "retrying"), refusal(429)),
        **dict.fromkeys(("unauthorized", "item-b", "group-b"), refusal(401)),
        "invalid_output": Mishap(applied=True, status=200, body={}),
    }.items():
        bank.plan("send", ref, mishap)
    bank.plan("show", "unverified", *[refusal(404)] * 100)
    for plan_id, steps in _AT_REST.items():
        site.run(*steps, plan_id=plan_id)
    site.run(send("inherited"), send("mended", requires_approval=True), plan_id="continuing", continues="continued")
    client.call(**CALL)
    client.erase("erased", by="ida")
    for plan_id in ("rolled_back", "rolling_back"):
        client.rollback(plan_id, by="ida")
        client.wait(plan_id)
    client.resolve(site.case("late_effect").escalation_id, "skip", by="ida")
    site.write("go", "")
    site.case("late_effect")
    site.redis.client.lpush(keys.PLANS_QUEUE, "no plan")
    until(lambda: "dead_letter" in [case.reason for case in client.escalations()])

    client.hold_tools("bank.balance", by="ida")
    for ref in ("calling", "cancelling"):
        bank.plan("send", ref, HANG)
    for plan_id, steps in _UNDER_WAY.items():
        site.submit(*steps, plan_id=plan_id)
    until(lambda: all(bank.asked("send", ref) for ref in ("calling", "cancelling", "retrying")))
    until(lambda: client.status("waiting").steps["go"].waiting_on and client.status("stopped").steps["main"].waiting_on)
    until(lambda: client.status("callback").steps["go"].waiting_on)
    client.hold("held", by="ida")
    client.cancel("cancelled", by="ida")
    client.cancel("cancelling", by="ida")
    site.workers[0].crash()
    client.resolve(site.case("rolling_back").escalation_id, "retry", by="ida")
    site.submit(send("queued"), plan_id="queued")
    for n in range(12):  # more than fit on the queue, so that some wait for their turn
        site.submit(send(f"turn-{n}"), plan_id=f"turn-{n}", tenant=f"t{n % 3}", priority=("high", "low")[n % 2])


def _make(site, bank, model):
    for text in _SAID:
        model.answers.append(
            streamed([{"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}])
        )
    models = {"default": {"driver": "openai", "base_url": model.url, "model": "m", "api_key": "unused"}}
    client = site.start(models=models, **CONFIGURATION)
    _run_plans(site, bank, client)
    redis = site.redis.client
    plans = {
        plan_id: {
            "status": client.status(plan_id).model_dump(mode="json"),
            "changes": [change.model_dump(mode="json") for change in client.changes(plan_id)],
        }
        for plan_id in sorted(plan.plan_id for plan in client.plans())
    }
    sections = {"keys": {key: [redis.type(key), _parts(redis, key)] for key in sorted(redis.keys())}, "plans": plans}
    lines = {
        name: ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        for name, section in sections.items()
    }
    body = "".join(f'"{name}": {{\n{text}\n}},\n' for name, text in lines.items())
    path_of(FORMAT).write_text(f'{{\n{body}"transfers": {json.dumps(bank.transfers)}\n}}\n')


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Bank()) as bank,
        closing(ModelServer()) as model,
        closing(Deployment(folder, bank)) as site,
    ):
        _make(site, bank, model)
