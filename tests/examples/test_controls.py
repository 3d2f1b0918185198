"""The configuration, the signing recipe and the hooks of docs/guides/controls.md, as they stand there."""

import celery
from ruamel.yaml import YAML

from planward.store.redis import keys
from support.deployment import send
from support.processes import until

TOKEN = "a-long-random-token-9d2f"


def test_the_page_works_as_written(checkout, site, bank):
    [controls], [recipe, hooks] = (
        checkout.blocks("docs/guides/controls.md", language) for language in ("yaml", "python")
    )
    site.env["SUPPORT_TOKEN"] = TOKEN
    client = site.start(modules=[site.write("hooks.py", hooks)], **YAML(typ="safe").load(controls))
    exec(recipe, producer := {})

    def outcome(name, *steps, token=TOKEN):
        with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
            producer["send_plan"](app, {"plan_id": name, "steps": steps}, token)
        until(lambda: site.redis.client.exists(keys.journal(name)))
        plan = client.wait(name)
        return plan.error.message if plan.error else plan.status

    assert outcome("fine", send("a", args={"ref": "a", "cents": 5, "card": "5100"})) == "success"
    assert "card" not in client.status("fine").steps["a"].output
    assert [change["plan_id"] for change in site.queue("support.results")] == ["fine", "fine"]
    assert site.queue("planward.results") == []
    assert "does not prove a principal" in outcome("forged", send("b"), token="another-long-token-1234")
    assert "test-cards" in outcome("test", send("c", args={"ref": "c", "cents": 20000, "card": "4242"}))
    assert "five cents" in outcome("odd", send("d", cents=7))
    assert outcome("large", send("e", cents=20000)) == "escalated"
    assert "few-transfers" in outcome("many", *(send(f"f{n}", on_failure="stop") for n in range(4)))
    assert "10 attempts" in outcome("stubborn", send("g", retry=10))
    assert bank.refs() == ["a", "f0", "f1", "f2"]
    assert not [file for file in site.folder.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]
