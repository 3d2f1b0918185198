import json
from datetime import UTC, datetime
from itertools import islice

import pytest

from planward import PlanwardError
from planward.contracts.cron import Timing
from planward.settings import load_config

STEP = {"tool": "api.pay", "args": {"ref": "${inputs.scheduled_at}"}}
TOOLS = {"pay": {"request": "POST /pay", "input": {"properties": {"ref": {"type": "string"}}}}}
PRINCIPALS = {"shop": {"token": "s" * 16, "allow": []}, "rita": {"token": "r" * 16, "roles": ["reviewer"]}}


@pytest.mark.parametrize(
    ("schedule", "plan", "message"),
    [
        ({"cron": "0 0 2 * * *"}, {}, 'job.cron: "0 0 2 * * *" does not have five fields'),
        ({"cron": "0 24 * * *"}, {}, "job.cron: Bad hour"),
        ({"cron": "0 0 30 2 *"}, {}, "job.cron: Bad day-of-month"),
        ({"cron": "0 0 */20 * MON#2"}, {}, "never comes"),
        ({"timezone": "oslo"}, {}, 'job.timezone: There is no time zone "oslo". Did you mean "Europe/Oslo"?'),
        ({"overlap": "queue"}, {}, "job.overlap"),
        ({"inputs": {"scheduled_at": 1}}, {}, "job.inputs.scheduled_at: Each run is given its own"),
        ({"plan": "gone.yaml"}, {}, "gone.yaml: No such file"),
        ({"principal": None}, {}, "job.principal: There are principals"),
        ({"principal": "shops"}, {}, 'Did you mean "shop"?'),
        ({"principal": "rita"}, {}, "rita has no role that submits"),
        ({}, {}, "plan.json: steps[0].tool: shop may not call api.pay"),
        ({"tenant": "acme"}, {}, "plan.json: tenant: shop may not name a tenant"),
        ({"tenant": "acme"}, {"tenant": "beta"}, 'plan.json: tenant: The plan names "beta", not "acme"'),
        ({}, {"plan_id": "a"}, "plan.json: plan_id: A run's id"),
        ({}, {"continues": "a"}, "plan.json: continues"),
        ({}, {"deadline": "2031-01-01T00:00:00Z"}, "plan.json: deadline"),
        ({}, {"inputs": [1]}, "plan.json: inputs"),
        ({}, {"steps": [STEP | {"tool": "api.pai"}]}, 'Did you mean "api.pay"?'),
        ({}, {"steps": [STEP | {"args": {"ref": "${inputs.day}"}}]}, "plan.json: steps[0].args.ref"),
    ],
)
def test_a_bad_schedule_is_a_configuration_error(tmp_path, schedule, plan, message):
    config = {
        "http": {"api": {"base_url": "http://127.0.0.1", "tools": TOOLS}},
        "principals": PRINCIPALS,
        "schedules": {"job": {"cron": "0 2 * * *", "plan": "plan.json", "principal": "shop"} | schedule},
    }
    (tmp_path / "planward.yaml").write_text(json.dumps(config))
    (tmp_path / "plan.json").write_text(json.dumps({"steps": [STEP]} | plan))

    with pytest.raises(PlanwardError) as refusal:
        load_config(tmp_path / "planward.yaml")

    assert refusal.value.code == "invalid_config" and message in str(refusal.value)


def test_in_a_repeated_hour_the_next_time_is_not_one_that_has_passed():
    times = Timing("30 2 * * *", "Europe/Oslo").times_after(datetime(2031, 10, 26, 1, 10, tzinfo=UTC).timestamp())
    assert [f"{datetime.fromtimestamp(time, UTC):%d %H:%M}" for time in islice(times, 2)] == ["27 01:30", "28 01:30"]
