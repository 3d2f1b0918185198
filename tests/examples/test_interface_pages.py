"""The first examples of the pages on the HTTP API and the Python client, as they stand there."""

import json
import re
import shutil

import pytest

from support.web import Server

NOTES = """
import planward

@planward.tool("notes.save", effect="idempotent")
def save(number: int, text: str) -> str:
    return f"note-{number}.txt"
"""


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_apis_first_plan_refunds_once_however_often_it_is_sent(checkout, site):
    site.env["PLANWARD_CONFIG"] = "config/planward.yaml"
    dev = Server(site, command="dev", lacking="flower")
    [site.env["PLANWARD_TOKEN"]] = re.findall(r"/sign-in\?token=(\S+)", dev.process.output())
    [script] = checkout.commands("docs/reference/api.md")
    script = script.replace("curl", "curl -s").replace("http://127.0.0.1:8000", dev.url)

    first, again = (re.findall(r"^data: (.*)", checkout.shell(script), re.MULTILINE) for _ in range(2))

    ended = [(change["step_id"], change["status"]) for change in map(json.loads, first)]
    assert ended == [("order", "success"), ("refund", "success"), (None, "success")]
    assert again == first


def test_a_client_and_a_celery_app_each_submit_a_plan(checkout, site):
    client = site.start(modules=[site.write("notes.py", NOTES)])
    by_client, by_celery, _ = checkout.blocks("docs/reference/messages.md", "python")

    assert checkout.shell(f"python {site.write('first.py', by_client)}") == "success note-1.txt\n"
    plan_id = checkout.shell(f"python {site.write('second.py', by_celery + 'print(plan_id)')}").strip()
    next(change for change in client.consume_results() if change.plan_id == plan_id and change.receipt)
    assert [step.output for step in client.status(plan_id).steps.values()] == ["note-2.txt"]
