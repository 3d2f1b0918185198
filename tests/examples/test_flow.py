"""Each example of docs/guides/flow.md, as it stands there."""

import json

import jsonschema_rs
from ruamel.yaml import YAML

from support.bank import refusal
from support.processes import until

SKIPPED = {"when": ["top-up"], "jumps": ["fee"], "outputs": ["tip"]}


def test_the_page_works_as_written(checkout, site, bank):
    *texts, limits = checkout.blocks("docs/guides/flow.md", "yaml")
    client = site.start(public_url="https://example.com", **YAML(typ="safe").load(limits))
    bank.plan("send", "closed-account", refusal(402))
    names = site.cli("submit", "-", stdin="---\n".join(texts)).stdout.split()
    until(lambda: client.status("return-77").steps["parcel"].waiting_on == "the signal parcel-arrived")
    checkout.shell(*checkout.commands("docs/guides/flow.md"))

    client.signal("callback", "printed")

    plans = {name: site.ended(name) for name in names}
    assert [plan.status for plan in plans.values()] == ["success"] * 10
    skipped = {name: [s for s, step in plan.steps.items() if step.status == "skipped"] for name, plan in plans.items()}
    assert skipped == {name: SKIPPED.get(name, []) for name in names}
    assert plans["needs"].steps["both"].output == {"data": [750, 750]}
    assert [transfer["ref"] for transfer in plans["for-each"].steps["wages"].output] == ["ida", "omar", "wen"]
    assert plans["outputs"].output == {"paid": 120, "tip": None}
    assert {transfer["ref"]: transfer["cents"] for transfer in bank.transfers} == {
        "sweep": 250,
        "suspense": 900,
        "ida": 300,
        "omar": 400,
        "wen": 500,
        "first-half": 50,
        "second-half": 50,
        "tea-pot": 3450,
        "return-77": 1800,
        "invoice-9": 120,
    }


def test_the_schema_takes_the_examples_and_refuses_mistakes(checkout, site):
    site.configure()
    plans = [YAML(typ="safe").load(text) for text in checkout.blocks("docs/guides/flow.md", "yaml")[:-1]]
    any_tools, narrowed = (
        jsonschema_rs.validator_for(json.loads(site.cli("schema", *o).stdout)) for o in ([], ["--tools"])
    )
    assert all(schema.is_valid(plan) for schema in (any_tools, narrowed) for plan in plans)
    for step, fits_any in [
        ({"tool": "bank.sned"}, True),
        ({"tool": "bank.send"}, True),
        ({"tool": "bank.send", "args": {"ref": "a", "cents": "7"}}, True),
        ({"tool": "py.echo", "args": {"dta": 1}}, True),
        ({"tool": "py.echo", "fallback": {"tool": "nothing"}}, True),
        ({"tool": "py.echo", "retyr": 1}, False),
        ({"id": "empty"}, False),
    ]:
        assert (any_tools.is_valid({"steps": [step]}), narrowed.is_valid({"steps": [step]})) == (fits_any, False)


def test_check_draws_the_graph(checkout, site):
    site.configure()
    when, jumps, needs, *_ = (
        site.cli("check", "-", "--graph", stdin=t).stdout for t in checkout.blocks("docs/guides/flow.md", "yaml")[:3]
    )
    assert [line.strip() for line in jumps.splitlines()] == [
        *("flowchart TD", 's1["pay<br>bank.send"]', 's2["fee<br>bank.send"]', 's3["park<br>bank.send"]'),
        *("s1 --> s2", "s1 -. fails .-> s3", "s2 --> done([end])"),
    ]
    assert (
        needs.split()[-6:] == ["s1", "-->", "s3", "s2", "-->", "s3"]
        and "${steps.account.output.balance} #60; 500" in when
    )
