"""Rehearsing plans that pass files."""

import json
import threading

import pytest

from planward.testing import Rehearsal
from support import file_tools
from support.file_tools import sending

MAKE = {"step_id": "make", "tool": "doc.make"}
ELSEWHERE = {"name": "a.pdf", "type": "application/pdf", "size": 3, "digest": "sha256:" + "a" * 64}


@pytest.fixture
def rehearsal(tmp_path):
    (config := tmp_path / "planward.yaml").write_text(json.dumps({"modules": [file_tools.__file__]}))
    with Rehearsal(config) as rehearsal:
        yield rehearsal


def test_a_real_tool_opens_made_up_and_uploaded_files(rehearsal):
    rehearsal.real("doc.send")
    file = rehearsal.upload(b"mine", name="../mine\n.txt", tenant="acme")
    assert (file.name, file.type) == ("mine_.txt", "text/plain")
    plan = rehearsal.run({"steps": [MAKE, sending(file, "${steps.make.output.file}")]}, tenant="acme")
    assert plan.steps["send"].output == {"digests": [file.digest, plan.steps["make"].output["file"]["digest"]]}


def test_only_a_real_tool_needs_the_bytes(rehearsal):
    assert rehearsal.run({"steps": [sending(ELSEWHERE)]}).status == "success"
    rehearsal.real("doc.send")
    assert rehearsal.run({"steps": [sending(ELSEWHERE)]}).steps["send"].error.kind == "rejected"


def test_a_store_that_hangs_puts_no_write_in_doubt(rehearsal, monkeypatch):
    rehearsal.real("doc.send")
    file, released, listing = rehearsal.upload(b"slow", name="s"), threading.Event(), rehearsal._blobs.list

    def hang_once(prefix):
        monkeypatch.undo()
        released.wait()
        return listing(prefix)

    monkeypatch.setattr(rehearsal._blobs, "list", hang_once)
    plan = rehearsal.run({"steps": [sending(file, timeout="1s")]})
    released.set()
    assert [event.outcome for event in rehearsal.client.events(plan.plan_id)] == ["unavailable", "success"]


def test_the_check_refuses_what_is_no_file(rehearsal):
    plan = rehearsal.run({"steps": [sending("invoice.pdf")]})
    assert (plan.error.kind, rehearsal.calls()) == ("invalid_plan", [])
