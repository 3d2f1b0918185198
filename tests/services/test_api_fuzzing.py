"""schemathesis against a real server. It needs another jsonschema-rs than ours, so it has an environment of its own."""

import subprocess

from planward.store.reading import Reader
from support.bank import LOST_REPLY
from support.deployment import balance, send
from support.processes import required_program
from support.web import PRINCIPALS, Server, bearer, client_of

PLANS = {
    "ended": send("paid"),
    "doubt": send("doubt"),
    "approval": balance("b", requires_approval=True),
    "question": {"tool": "py.ask"},
}
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
    "unsupported_method",
)
# Ids and names that exist, or nearly every request would end in a 404 or a 422.
CONFIG = """
[dictionaries]
plans = {{values = {plans}}}
cases = {{values = {cases}}}
actions = {{values = ["approve", "answer", "done", "resend", "skip"]}}
tools = {{values = ["py.echo", "bank.balance"]}}
signals = {{values = ["go"]}}

[parameters]
plan_id = {{dictionary = "plans", probability = 0.7}}
escalation_id = {{dictionary = "cases", probability = 0.7}}
"body.action" = {{dictionary = "actions", probability = 0.7}}
"body.steps[*].tool" = {{dictionary = "tools", probability = 0.7}}
pattern = {{dictionary = "tools", probability = 0.5}}
name = {{dictionary = "signals", probability = 0.5}}

[phases.coverage]
unexpected-methods = ["PATCH"]

[[operations]]
include-operation-id = "check_plan"
phases.coverage.enabled = false  # it is slow to cover a plan's schema, which submit_plan does

[[operations]]
include-operation-id = ["erase_plan", "cancel_plan", "rollback_plan"]
parameters = {{"path.plan_id" = "doomed"}}  # the other routes need theirs

[[operations]]
include-operation-id = "get_plan"
parameters = {{"query.wait" = 0.01}}  # one plan never comes to rest

[[operations]]
include-operation-id = "stream_changes"
max-stream-events = 1
parameters = {{"path.plan_id" = "streamed"}}  # a stream of a plan that has not ended would stay open
"""


def test_no_request_gets_a_server_error_or_an_answer_that_the_document_lacks(site, bank):
    schemathesis = required_program("schemathesis")
    site.start(principals=PRINCIPALS, tools={"bank.send": {"sensitive": ["ref"]}})
    server = Server(site)
    bank.plan("send", "doubt", LOST_REPLY)
    with client_of(site, "billing") as billing:
        for plan_id, step in (PLANS | {"streamed": balance("b"), "doomed": send("doomed")}).items():
            billing.wait(billing.submit({"plan_id": plan_id, "steps": [step]}), timeout=60)
        billing.submit({"plan_id": "waiting", "steps": [{"wait_for": "go"}]})
    cases = [case.escalation_id for case in site.client.escalations()]
    site.write("schemathesis.toml", CONFIG.format(plans=[*PLANS, "waiting"], cases=cases))

    # `ignored_auth` sends a wrong token to each route, and takes nothing but a 401. So give this address credit.
    with server.as_() as anybody:
        anybody.get("/v1/plans", headers={"Authorization": "Bearer wrong"})
    (failures,) = site.redis.client.keys("planward:failed-sign-ins:*")
    site.redis.client.set(failures, -1_000_000)

    command = [schemathesis, "run", f"{server.url}/openapi.json", "--checks", ",".join(CHECKS)]
    command += ["--header", f"Authorization: {bearer('otto')['Authorization']}", "--max-examples", "15"]
    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # The document's example, so the token got it in. A later request may have erased it.
    assert Reader(site.connection, "first-plan").state_or_tombstone().principal == "otto"
