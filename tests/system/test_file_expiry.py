"""A file's whole life on the embedded server, with the manual's tool and a retention of a second."""

import json
import re
from pathlib import Path

import pytest

import planward
from support.processes import until

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "file-values.md"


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
