"""Another program has put something that is no list at a queue's key. Only that queue suffers."""

from contextlib import suppress

import celery
import pytest

from planward import PlanwardError
from planward.messaging.intake import Intake
from planward.settings import load_config
from planward.store.redis import intake, keys
from planward.store.redis.bands import SENT
from planward.worker.maintenance.scheduler import Scheduler
from support.deployment import send


@pytest.fixture
def scheduler(site, monkeypatch):
    site.start(workers=0, tools={"bank.send_keyed": {"queue": "billing"}})
    for name in ("BANK_URL", "BANK_TOKEN"):
        monkeypatch.setenv(name, site.env[name])
    configuration = load_config(site.folder / "planward.yaml", queues=["billing", "default"])
    return Scheduler(site.connection, configuration, Intake(site.connection, configuration.gate.authorization))


@pytest.mark.parametrize("spoiled", [keys.steps_queue("billing"), intake._PRIORITY_QUEUES[0]], ids=["steps", "plans"])
def test_what_a_dead_worker_had_taken_from_other_queues_is_rescued(site, scheduler, spoiled):
    store = site.redis.client
    store.zadd(keys.TIMERS, {keys.timer("lost", "a"): SENT.score(site.connection.now() - 600)})
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [{"plan_id": "taken", "steps": [send("a")]}], queue="planward")
    assert intake.take(site.connection, 1)
    store.set(spoiled, "not a list")

    for _ in range(2):  # a message is left to its taker until the second look
        with suppress(PlanwardError):  # maintenance logs it, and comes again
            scheduler.rescue()
    assert "lost" in (store.lindex(keys.STEPS_QUEUE, -1) or "")
    assert site.client.status("taken").status == "queued"


def test_a_plan_that_comes_while_no_worker_lives_gets_its_wake_up(site):
    """Its commit also leaves a note on the plans queue."""
    site.start(workers=0)
    site.redis.client.set(keys.PLANS_QUEUE, "not a list")
    site.submit(send("a"), plan_id="p")
    assert (site.client.status("p").status, list(site.timers(SENT))) == ("queued", [keys.timer("p", "")])
