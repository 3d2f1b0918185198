"""The examples of docs/reference/http.md, as they stand there, against a scripted service."""

import json
import re
from urllib.parse import unquote

import pytest

from support import scripted
from support.scripted import drop, reply

server = scripted.server


@pytest.fixture
def blocks(pytestconfig):
    return re.findall(r"```\w+\n(.*?)```", (pytestconfig.rootpath / "docs/reference/http.md").read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_recipe_repeats_a_lost_charge_with_its_key_and_reads_every_page(blocks, site, server):
    configuration, plan, commands, *_ = blocks
    site.write("planward.yaml", configuration)
    site.write("plan.yaml", plan)
    check, run = (command.split()[1:] for command in commands.splitlines())
    assert site.cli(*check).returncode == 0

    site.env |= {"BILLING_URL": server.url, "BILLING_TOKEN": "billing-token", "no_proxy": "*"}
    server.script += [drop, reply(body={"id": "c2"})]
    server.script += [reply(body={"data": [{"id": name}], "has_more": name == "c1"}) for name in ("c1", "c2")]
    done = site.cli(*run, "--json")

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[1])["output"] == [{"id": "c1"}, {"id": "c2"}]
    lost, repeated, _, last = server.seen
    assert unquote(lost.body) == unquote(repeated.body) == "amount=1250&metadata[invoice]=INV-88"
    assert lost.headers["Idempotency-Key"] == repeated.headers["Idempotency-Key"] is not None
    assert last.line == "GET /charges?starting_after=c1&state=open"


@pytest.mark.slow
def test_the_mutation_waits_out_a_throttle_and_is_in_doubt_after_an_error(blocks, site, server):
    site.write("planward.yaml", blocks[3])
    site.write("plan.yaml", {"steps": [{"tool": "tracker.close", "args": {"ticket": 7}}]})
    assert site.cli("check", "plan.yaml").returncode == 0

    site.env |= {"TRACKER_URL": server.url, "TRACKER_SECRET": "tracker-secret", "no_proxy": "*"}
    server.script += [reply(body={"access_token": "fetched-token"}), reply(403, b"<html>", Retry_After=0)]
    server.script += [reply(body={"errors": ["fetched-token broke half way"]})]
    done = site.cli("run", "plan.yaml")

    printed = done.stdout + done.stderr
    assert (done.returncode, "in_doubt" in printed, "fetched-token" in printed) == (3, True, False)
    _, throttled, failed = server.seen
    assert json.loads(failed.body)["variables"] == {"id": 7}
    assert (
        len(failed.headers["X-Request-Id"]) > 8 and failed.headers["X-Request-Id"] == throttled.headers["X-Request-Id"]
    )


@pytest.mark.slow
def test_a_location_is_polled_and_a_write_without_one_is_not_repeated(blocks, site, server):
    site.write("planward.yaml", blocks[4])
    site.write("plan.yaml", blocks[5])
    site.env |= {"REPORTS_URL": server.url, "no_proxy": "*"}
    server.script += [reply(202, b"", Location=f"{server.url}/jobs/7"), reply(202, b""), reply(body={"rows": 3})]
    done = site.cli("run", "plan.yaml", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[1])["output"] == {"status": 200, "report": {"rows": 3}}

    server.script += [reply(202, b"")]
    done = site.cli("run", "plan.yaml")
    assert (done.returncode, "invalid_output" in done.stdout + done.stderr) == (3, True)
    assert [seen.line for seen in server.seen] == ["POST /reports", "GET /jobs/7", "GET /jobs/7", "POST /reports"]
