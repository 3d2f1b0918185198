import json

import jsonschema_rs
from ruamel.yaml import YAML

from planward.contracts.soundness import parse_plan


def test_the_loop_mends_a_plan_and_refunds_once(checkout, site):
    site.env["PLANWARD_CONFIG"] = str(checkout.root / "config/planward.yaml")
    client = site.start()
    assert checkout.shell(*checkout.commands("docs/guides/planners.md")) == ""
    schema = json.loads((checkout.root / "plan.schema.json").read_text())
    [written], [ordinary], [told] = (
        checkout.blocks("docs/guides/planners.md", kind) for kind in ("json", "yaml", "text")
    )
    good = json.loads(written)
    assert parse_plan(good) == parse_plan(YAML(typ="safe").load(ordinary))
    assert schema["$defs"]["shop_refund"]["description"] == told.strip()

    def and_then(name, tool, **args):
        return good | {"steps": [*good["steps"], {"id": name, "tool": tool, "args": args, "_more": []}]}

    replies = [
        and_then("order", "shop.get_order", order_id=1042),  # the client refuses it
        and_then("again", "shop.get_order", order_id=9),  # it fails after the refund
        and_then("again", "shop.refund", order_id=1042, cents=-1),  # the worker refuses it
        and_then("again", "shop.get_order", order_id=1042),
    ]
    heard = []

    def ask(messages, schema):
        heard.append(messages[-1]["content"])
        jsonschema_rs.validate(schema, replies[0])
        return replies.pop(0)

    page = {}
    exec(checkout.blocks("docs/guides/planners.md", "python")[1], page)
    status = page["get_done"](client, ask, schema, "job", "Refund half.", tries=4)

    assert (status.plan_id, status.status, status.steps["refund"].deduplicated) == ("job-4", "success", True)
    assert "has the id" in heard[1] and '"args":{"order_id":9}' in heard[2] and "greater than 0" in heard[3]
    assert client.status("job-2").status == "cancelled"
