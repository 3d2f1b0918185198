"""Deciding many escalations with the commands. They run in this process, and are told that no worker lives."""

import json
from contextlib import nullcontext
from functools import partial

import pytest
from click.testing import CliRunner

from planward.cli import options
from planward.cli.escalations import escalations
from support.deployment import send


@pytest.fixture
def command(api, empty_inbox, monkeypatch):
    monkeypatch.setattr(options, "connect", lambda: nullcontext(api.service))
    monkeypatch.setattr(api.service, "has_workers", lambda: False)
    return partial(CliRunner().invoke, escalations, catch_exceptions=False)


def to_approve(api):
    return api.site.case(api.submit("billing", send(api.unique("asks"), requires_approval=True), {"wait_for": "go"}))


@pytest.mark.parametrize("is_bulk", [True, False])
@pytest.mark.parametrize(("action", "goes_on"), [("reject", False), ("approve", True)])
def test_a_worker_is_missed_only_by_a_plan_that_goes_on(api, command, is_bulk, action, goes_on):
    plan_id, words = to_approve(api).plan_id, ["resolve", action, "--yes"] if is_bulk else ["drain"]
    told = command([*words, "--plan", plan_id], input=f"{action}\n\n\n").stderr
    assert ("No worker is listening" in told) == goes_on and not api.service.escalations(plan_id)
    if goes_on:
        api.service.steer(plan_id, "cancel", by="otto")


def test_the_command_and_the_api_find_an_escalation_with_no_tool_alike(api, command):
    of_a_call, of_a_wait = to_approve(api), api.site.case(api.submit("billing", {"wait_for": "x", "timeout": "1ms"}))
    for tool, wanted in [("(none)", [of_a_wait]), ("bank.*", [of_a_call])]:
        listed = [json.loads(line) for line in command(["list", "--tool", tool, "--json"]).stdout.splitlines()]
        ids = [one["escalation_id"] for one in listed]
        assert ids == api.all("rita", "/v1/escalations", "escalation_id", tool=tool)
        assert ids == [one.escalation_id for one in wanted]
    # Programs for 0.1 rely on this difference.
    assert len(command(["list", "--tool", "*", "--json"]).stdout.splitlines()) == 1
    assert len(api.all("rita", "/v1/escalations", "escalation_id", tool="*")) == 2


@pytest.mark.parametrize("flag", ["--tool", "--older-than", "--newer-than"])
def test_a_blank_filter_does_not_widen_a_decision(api, command, flag):
    case = to_approve(api)
    refused = command(["resolve", "approve", "--reason", "approval", flag, "", "--yes"])
    assert api.service.is_open(case.escalation_id) and f"{flag} is blank" in refused.stderr
