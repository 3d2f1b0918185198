import sys

import redis


def test_the_move_from_celery(checkout):
    site = checkout.site
    shop, submit = checkout.blocks("docs/guides/celery.md", "python")[:2]
    config, plan = checkout.blocks("docs/guides/celery.md", "yaml")
    client = site.start(workers=0)
    site.env["CELERY_BROKER_URL"] = broker = site.redis.url.removesuffix("0") + "1"
    for name, text in {"shop.py": shop, "submit.py": submit, "planward.yaml": config, "plan.yaml": plan}.items():
        site.write(name, text)
    site.add_worker()

    checkout.shell(f"{sys.executable} submit.py")
    case = site.case("refund-1042")
    assert case.reason == "in_doubt"
    [step] = client.status("refund-1042").steps.values()
    assert (step.attempts, "asked for a retry. FileNotFoundError" in step.error.message) == (1, True)

    checkout.shell(checkout.commands("docs/guides/celery.md")[0].replace("ESCALATION_ID", case.escalation_id))
    assert site.ended("refund-1042").status == "success"
    checkout.shell(f"{sys.executable} submit.py")

    checkout.shell("planward submit plan.yaml")
    assert site.ended("refund-1043").status == "success"
    assert (site.folder / "bank/refunds.txt").read_text() == "1042 3450\n1043 900\n"
    assert (site.folder / "re-1043.txt").read_text() == "Refunded as re-1043\n"
    with redis.Redis.from_url(broker) as theirs:
        assert theirs.keys() == []
