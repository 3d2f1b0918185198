import json

import pytest

from support.bank import Mishap, refusal
from support.deployment import POLICIES
from support.gitea import OWNER, running_gitea

LOOKUP = POLICIES["bank.send_findable"]["lookup"] | {"settle": 0}
UNDO = {"tool": "bank.reverse", "args": {"id": "${output.id}"}}
ACTIVE = LOOKUP | {"match": "${found}.filter(t, t.state != 'reversed')"}


def probe(site, tool, *options, args='{"ref": "a", "cents": 1}', stdin=""):
    return site.cli("tools", "probe", tool, "--args", args, "--sandbox", "planward.yaml", *options, stdin=stdin)


def verdicts(result):
    return {line["claim"]: line["verdict"] for line in map(json.loads, result.stdout.splitlines())}


@pytest.mark.parametrize(
    ("policy", "mishaps", "found"),
    [
        (
            {"effect": "keyed", "lookup": ACTIVE, "undo": UNDO},
            {},
            {"lookup": "holds", "keyed": "holds", "undo": "holds"},
        ),
        ({"effect": "idempotent"}, {}, {"idempotent": "broken"}),
        ({"effect": "keyed"}, {"send": [None, refusal(409)]}, {"keyed": "unclear"}),
        ({"lookup": LOOKUP}, {"list": [None, Mishap(status=200, body=[])]}, {"lookup": "broken"}),
        ({"lookup": LOOKUP, "undo": UNDO}, {}, {"lookup": "holds", "undo": "unclear"}),
        ({"undo": UNDO}, {"reverse": [None, refusal(409)]}, {"undo": "broken"}),
    ],
)
@pytest.mark.slow
def test_what_a_probe_sees(site, bank, policy, mishaps, found):
    site.configure(tools={"bank.send": policy})
    for verb, planned in mishaps.items():
        bank.plan(verb, "a", *planned)
    result = probe(site, "bank.send", "--yes", "--json")
    assert (verdicts(result), result.returncode) == (found, int("broken" in found.values()))


@pytest.mark.slow
def test_a_probe_calls_nothing_without_a_named_sandbox_a_yes_and_a_claim(site, bank):
    assert site.cli("tools", "probe", "bank.send_keyed", "--yes").returncode == 2
    assert probe(site, "bank.send_keyed", stdin="n\n").returncode == 1
    assert (
        probe(site, "bank.send", "--yes").returncode
        == probe(site, "bank.send_keyed", "--yes", args="{}").returncode
        == 2
    )
    assert bank.requests == []


@pytest.mark.services
def test_a_probe_catches_gitea_ignoring_the_key_as_the_manual_shows(site, pytestconfig):
    issues = f"/repos/{OWNER}/probed/issues"
    tools = {
        "open": {"request": f"POST {issues}", "input": {"properties": {"title": {"type": "string"}}}},
        "list": {"request": f"GET {issues}"},
        "delete": {"request": f"DELETE {issues}/{{number}}"},
    }
    claims = {
        "effect": "keyed",
        "lookup": {"tool": "gitea.list", "match": "${found}.filter(i, i.title == ${args.title})", "settle": 0},
        "undo": {"tool": "gitea.delete", "args": {"number": "${output.number}"}},
    }
    with running_gitea() as gitea:
        gitea.api("/user/repos", {"name": "probed"})
        service = {
            "base_url": f"{gitea.url}/api/v1",
            "headers": {"Authorization": f"token {gitea.token}"},
            "tools": tools,
        }
        site.write(
            "planward.yaml",
            {"http": {"gitea": service}, "tools": {"gitea.open": claims, "gitea.delete": {"effect": "idempotent"}}},
        )
        result = probe(site, "gitea.open", args='{"title": "Probe"}', stdin="y\n")
        assert result.returncode == 1 and gitea.api(issues) == []
    assert result.stdout.strip() in (pytestconfig.rootpath / "docs/guides/testing.md").read_text()
    assert "keyed   broken" in result.stdout


@pytest.mark.parametrize(
    ("conditions", "verdict", "reads"),
    [
        ({"expect": "${found.cents} == 1"}, "holds", 1),
        ({"expect": "false", "fail_when": "${found.cents} == ${args.cents}"}, "unclear", 1),
        ({"expect": "false", "every": "1h"}, "broken", 2),
    ],
)
@pytest.mark.slow
def test_a_probe_verifies_as_a_worker_would(site, conditions, verdict, reads):
    verify = {"tool": "bank.show", "args": {"id": "${output.id}"}, "within": "800ms", **conditions}
    site.configure(tools={"bank.send": {"verify": verify}})
    result = probe(site, "bank.send", "--yes", "--json")
    assert (verdicts(result), result.stderr.count("bank.show: ")) == ({"verify": verdict}, reads)
