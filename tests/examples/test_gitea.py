"""The golden path: a real Redis, a real worker and a real Gitea."""

import json
import random
import signal

import pytest
from ruamel.yaml import YAML

from planward.loader import read_documents
from planward_adapters.http import Service
from support.gitea import OWNER, running_gitea
from support.lossy_proxy import lossy_proxy
from support.mailpit import running_mailpit
from support.scripted import reply, scripted_server

pytestmark = pytest.mark.services
TITLE = "Order 1042 arrived broken"


@pytest.fixture(scope="module")
def gitea():
    with running_gitea() as gitea:
        yield gitea


def test_an_issue_is_opened_once_even_when_the_reply_is_lost(checkout, site, gitea):
    example = checkout.root / "examples/gitea"
    [commands] = checkout.commands("examples/gitea/README.md")
    plan = read_documents(example / "plan.yaml", "invalid_plan")[0].data

    with lossy_proxy(gitea.url) as (url, doomed):
        repository = gitea.new_repository("orders")
        site.env |= {"GITEA_URL": url, "GITEA_REPO": repository, "GITEA_TOKEN": gitea.token}
        site.env["PLANWARD_CONFIG"] = str(example / "planward.yaml")
        client = site.start()

        printed = checkout.shell(commands, example)
        assert "Plan report-1042: success" in printed
        assert gitea.token not in printed
        assert gitea.issues(repository) == [(TITLE, 1)]
        changes = site.queue("planward.results")
        assert [(change["sequence"], change["step_id"], change["status"]) for change in changes] == [
            (1, "issue", "success"),
            (2, "comment", "success"),
            (3, None, "success"),
        ]
        assert changes[-1]["receipt"]["applied"] == ["issue", "comment"]

        replanned = client.wait(client.submit(plan | {"plan_id": "replanned"}), timeout=60)
        assert replanned.steps["issue"].deduplicated
        assert gitea.issues(repository) == [(TITLE, 2)]

        # The first issue's title differs from this one by a digit, and must not be taken for it.
        doomed.append(b"POST ")
        lost = client.wait(client.submit(plan | {"plan_id": "lost", "inputs": {"order_id": 104}}), timeout=60)
        assert lost.status == "success"
        assert [event.purpose for event in client.events("lost")] == ["call", "lookup", "verify", "call"]
        assert sorted(gitea.issues(repository)) == [("Order 104 arrived broken", 1), (TITLE, 2)]


def test_the_openapi_recipe_survives_lost_replies_and_rolls_back(checkout, site, gitea):
    configuration, plan, *_ = checkout.blocks("docs/reference/openapi.md", "yaml")
    run, roll_back = checkout.commands("docs/reference/openapi.md")

    with lossy_proxy(gitea.url) as (url, doomed):
        site.env |= {"GITEA_URL": url, "GITEA_USER": OWNER, "GITEA_TOKEN": gitea.full_token, "no_proxy": "*"}
        client = site.start(workers=0)
        site.write("planward.yaml", configuration)
        site.write("plan.yaml", plan)
        site.write("gitea.json", gitea.document())
        site.add_worker()

        doomed += [f"POST /api/v1/repos/{OWNER}/returns/issues ".encode(), b"POST /api/v1/user/repos "]
        printed = checkout.shell(run)
        assert "Plan open-returns: success" in printed and gitea.full_token not in printed
        assert doomed == []
        assert [event.purpose for event in client.events("open-returns")] == ["call", "lookup", "verify"] * 2
        assert gitea.issues(f"{OWNER}/returns") == [("Write the returns policy", 0)]

        checkout.shell(roll_back)
        ended = site.ended("open-returns")
        assert (ended.status, ended.receipt.undone, ended.receipt.applied) == ("rolled_back", ["issue", "repo"], [])
        assert "returns" not in [repository["name"] for repository in gitea.api("/user/repos")]


def test_the_whole_document_imports_and_its_harder_operations_work(checkout, site, gitea):
    repository = gitea.new_repository("backlog")
    for number in range(5):
        gitea.api(f"/repos/{repository}/issues", {"title": f"Task {number}"})
    gitea.api(f"/repos/{repository}/issues/1/reactions", {"content": "eyes"})
    paged = YAML(typ="safe").load(checkout.blocks("docs/reference/openapi.md", "yaml")[-1])["openapi"]
    service = {
        "base_url": f"{gitea.url}/api/v1",
        "auth": {"basic": {"username": OWNER, "password": gitea.full_token}},
        "openapi": paged | {"file": site.write("gitea.json", gitea.document()), "include": ["*"]},
    }
    site.start(workers=0)
    site.write("planward.yaml", {"http": {"gitea": service}})
    site.add_worker()

    here = {"owner": OWNER, "repo": "backlog"}
    plan = site.run(
        {"id": "pages", "tool": "gitea.issueListIssues", "args": here | {"limit": 2}},
        {"tool": "gitea.issueDeleteIssueReaction", "args": here | {"index": 1, "body": {"content": "eyes"}}},
        {"id": "text", "tool": "gitea.renderMarkdownRaw", "args": {"body": "*é*"}},
    )

    assert plan.status == "success"
    assert sorted(issue["number"] for issue in plan.steps["pages"].output) == [1, 2, 3, 4, 5]
    assert not gitea.api(f"/repos/{repository}/issues/1/reactions")
    assert "<em>é</em>" in plan.steps["text"].output


def test_no_operation_of_the_document_is_skipped(gitea, site, caplog):
    document = gitea.document()
    openapi = {"file": site.folder / site.write("gitea.json", document)}
    names = {tool.name for tool in Service(base_url=gitea.url, openapi=openapi).tools("g")}
    assert len(names) == sum(map(len, document["paths"].values())) > 400
    assert caplog.messages == []


def test_a_pdf_goes_from_a_download_to_an_attachment_and_a_mail_though_workers_are_killed(site, gitea, tmp_path):
    pdf, name = b"%PDF-1.7\r\n" + random.Random(7).randbytes(5_000_000) + b"\n.\n%%EOF", "Rechnung März.pdf"
    headers = {
        "Content_Type": "application/pdf",
        "Content_Disposition": "inline; filename*=UTF-8''Rechnung%20M%C3%A4rz.pdf",
    }
    repository = gitea.new_repository("invoices")
    gitea.api(f"/repos/{repository}/issues", {"title": "Pay this"})
    issue = {"owner": OWNER, "repo": "invoices", "index": 1}

    with scripted_server() as shop, running_mailpit(tmp_path) as mailpit:
        shop.script += [reply(body=pdf, **headers)] * 2
        site.env["no_proxy"] = "*"
        search = {"request": "GET /api/v1/search", "input": {"properties": {"query": {"type": "string"}}}}
        http = {
            "shop": {"base_url": shop.url, "tools": {"invoice": {"request": "GET /invoices/{id}", "download": True}}},
            "gitea": {
                "base_url": f"{gitea.url}/api/v1",
                "auth": {"bearer": gitea.token},
                "openapi": {"file": site.write("gitea.json", gitea.document()), "include": ["issue*IssueAttachment*"]},
            },
            "mailpit": {"base_url": f"http://127.0.0.1:{mailpit.api_port}", "tools": {"search": search}},
        }
        smtp = {"host": "127.0.0.1", "port": mailpit.port, "tls": "none", "from": "shop@example.com", "allow": ["*"]}
        lookups = {
            "gitea.issueCreateIssueAttachment": {
                "tool": "gitea.issueListIssueAttachments",
                "args": issue,
                "match": "${found}.filter(asset, asset.name == ${args.body.attachment.name})",
            },
            "mail.send": {
                "tool": "mailpit.search",
                "args": {"query": "message-id:${key}"},
                "match": "${found.messages}.map(m, {'message_id': m.MessageID})",
            },
        }
        tools = {tool: {"lookup": lookup | {"settle": "200ms"}} for tool, lookup in lookups.items()}
        site.start(workers=0)
        worker_tools = json.loads((site.folder / "planward.yaml").read_text())["modules"][0]  # it reads FAULT
        config = {"modules": [worker_tools], "lease": "1s", "http": http, "smtp": {"mail": smtp}, "tools": tools}
        site.write("planward.yaml", config)
        file = "${steps.fetch.output}"
        mail = {"to": "anna@example.com", "subject": "Invoice", "text": "Attached.", "attachments": [file]}
        plan_id = site.submit(
            {"id": "fetch", "tool": "shop.invoice", "args": {"id": 7}},
            {
                "id": "attach",
                "tool": "gitea.issueCreateIssueAttachment",
                "args": issue | {"body": {"attachment": file}},
            },
            {"id": "mail", "tool": "mail.send", "args": mail},
        )

        # Each dies when its call has been made, and before anybody knows.
        for step in ("fetch", "attach", "mail"):
            assert site.add_worker(env={"FAULT": f"SIGKILL:after_call:{step}:1"}).wait(60) == -signal.SIGKILL
        site.add_worker()

        assert site.ended(plan_id).status == "success"
        [asset] = gitea.api(f"/repos/{repository}/issues/1/assets")
        assert asset["name"] == name and gitea.read(f"/attachments/{asset['uuid']}") == pdf
        assert [mailpit.attachments(mail) for mail in mailpit.mails()] == [[(name, pdf)]]
