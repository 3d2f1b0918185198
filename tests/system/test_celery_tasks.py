"""A Django project's tasks in a real worker."""

import pytest
import redis

pytestmark = pytest.mark.slow

PROJECT = {
    "proj/settings.py": "INSTALLED_APPS = ['orders']\nSECRET_KEY = 'test'",
    "proj/__init__.py": "",
    "proj/celery.py": """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "proj.settings")
app = Celery("proj")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
""",
    "orders/__init__.py": "",
    "orders/tasks.py": """
from celery import Task, current_task, shared_task, signals
from django.apps import apps

heard = set()
signals.task_prerun.connect(lambda sender, **_: heard.add(sender.name), weak=False)

class Base(Task):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs)

def flaky(self):
    if self.request.retries < 2:
        raise ConnectionError
    return [self.request.retries, current_task.name, apps.ready]

for name in ("write", "idempotent", "trusted"):
    shared_task(name=name, bind=True, base=Base, autoretry_for=[ConnectionError], default_retry_delay=0)(flaky)

@shared_task
def forward():
    forward.delay()
    return sorted(heard)
""",
}


def test_discovered_tasks_are_retried_by_planward_alone(site):
    for name, text in PROJECT.items():
        (site.folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        site.write(f"src/{name}", text)
    section = {"app": "proj", "path": "src", "tasks": ["*"], "retry_means_no_effect": ["trusted"]}
    site.start(workers=0, celery={"app": section}, tools={"app.idempotent": {"effect": "idempotent"}})
    broker = site.redis.url.removesuffix("0") + "1"
    site.add_worker(env={"CELERY_BROKER_URL": broker})

    plans = {name: site.submit({"tool": f"app.{name}"}) for name in ("write", "idempotent", "trusted")}
    assert site.case(plans["write"]).reason == "in_doubt"
    for name in ("idempotent", "trusted"):
        assert site.ended(plans[name]).steps["1"].output == [2, name, True]
    assert site.client.status(plans["write"]).steps["1"].attempts == 1
    with redis.Redis.from_url(broker) as theirs:
        assert theirs.keys() == []
        signalled = site.run({"tool": "app.orders.tasks.forward"}).steps["1"].output
        assert signalled == ["planward.dispatch", "planward.step"]
        assert theirs.llen("celery") == 1
