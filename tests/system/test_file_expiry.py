"""How long a file lasts, through expiry, an outage and a kill."""

import json
import re
import time
from pathlib import Path

import celery
import pytest

import planward
from planward import envelopes
from planward.blobs.stores import Folder
from planward.settings import load_config
from planward.worker.maintenance.file_sweeper import FileSweeper, Sweep
from support import file_tools, worker_tools
from support.file_tools import sending
from support.processes import until

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/guides/file-values.md"


def test_an_adopted_output_outlives_its_plan_and_then_expires(site, monkeypatch):
    (site.folder / "shouting.py").write_text(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[0])
    shout = {"effect": "write", "idempotency_key": "${args.file.digest}"}
    site.configure(modules=["shouting.py"], tools={"doc.shout": shout}, retention="1s", key_retention="8s")
    site.env["PLANWARD_DATA_DIR"] = str(data := site.folder / "data")
    monkeypatch.setenv("PLANWARD_DATA_DIR", str(data))
    (site.folder / "letter.txt").write_text("hello\n")
    file = json.loads(site.cli("upload", "letter.txt").stdout)
    plan = {"steps": [{"step_id": "shout", "tool": "doc.shout", "args": {"file": file}}]}
    with planward.Client() as client:
        first = client.submit(plan)
        site.add_worker()
        loud = client.wait(first).steps["shout"].output["file"]
        unused = client.upload(b"unused", name="u")
        until(lambda: not client._service.known_status(first) and not list(data.glob(f"blobs/*/{unused.digest[7:]}")))

        second = client.wait(client.submit(plan))
        assert (second.steps["shout"].output["file"], client.events(second.plan_id)) == (loud, [])
        client.download(second.plan_id, loud["digest"], site.folder / "loud.txt")
        assert (site.folder / "loud.txt").read_text() == "HELLO\n"
        until(lambda: not list(data.glob("blobs/*/*")), 40)


def test_a_file_waits_with_its_plan_on_the_queue_through_an_outage(site, monkeypatch):
    client, root = site.start(workers=0, modules=[file_tools.__file__]), site.folder / "blobs"
    monkeypatch.setenv("PLANWARD_BLOB_URL", str(root))
    file = client.upload(b"queued", name="q")
    configuration = load_config(site.folder / "planward.yaml", secrets=False)
    FileSweeper(site.connection, configuration, "w", Folder(root)).sweep()
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task(envelopes.DISPATCH, [{"plan_id": "late", "steps": [sending(file)]}], queue=envelopes.PLANS_QUEUE)
    monkeypatch.setattr(site.connection, "now", lambda: time.time() + 8 * 86400)
    FileSweeper(site.connection, configuration, "w", Folder(root)).sweep()
    assert list(root.glob(f"*/{file.digest[7:]}/*"))


def test_a_file_that_was_saved_just_before_a_kill_lasts_as_long_as_the_doubt(site, monkeypatch):
    client, root = site.start(workers=0, modules=[file_tools.__file__, worker_tools.__file__]), site.folder / "blobs"
    site.add_worker(env={"FAULT": "SIGKILL:before_commit:issue:1"})
    plan_id = site.submit({"step_id": "issue", "tool": "doc.issue", "timeout": "1s"})
    [copy] = until(lambda: list(root.glob("*/*/*")))
    site.add_worker()
    case = site.case(plan_id)
    with monkeypatch.context() as patch:
        for days in (8, 400):
            patch.setattr(site.connection, "now", lambda days=days: time.time() + days * 86400)
            Sweep(site.connection, Folder(root)).run()
    assert list(root.glob("*/*/*")) == [copy]  # and the write was not made again
    client.resolve(case.escalation_id, "skip", by="ida")
    site.ended(plan_id)
    client.erase(plan_id, by="ida")
    until(lambda: not copy.exists())
