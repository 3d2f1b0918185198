"""Schedules on a real Redis. Most tests drive the workers' loops themselves, on a clock that they set."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest

from planward import PlanwardError
from planward.contracts.record import PlanFilter
from planward.service import Service
from planward.settings import load_config
from planward.store.journal import Journal
from planward.store.redis import keys, workers
from planward.store.redis.journals import Journals
from planward.worker.maintenance import heartbeat
from planward.worker.maintenance.cron import Cron
from support.console import console_of, post, values, words
from support.deployment import send
from support.processes import until
from support.web import PRINCIPALS, client_of

PLAN = {"steps": [{"tool": "bank.send", "args": {"ref": "${inputs.scheduled_at}", "cents": 1}}]}
NIGHTLY = {"cron": "0 2 * * *", "plan": "plan.json"}
TWO = "job-2031-01-01T02:00:00Z"


class Crash(BaseException):
    pass


class Fleet:
    """Workers that have only their heartbeat and their schedules, so a plan stays queued until it is cancelled."""

    def __init__(self, site, monkeypatch):
        site.start(workers=0)
        self.site, self.service, self.members, self.sections = site, Service(site.redis.url), {}, {}
        monkeypatch.setattr(heartbeat, "process_name", map(str, count()).__next__)
        self.set_clock("2031-01-01T01:00Z")

    def add(self, plan=PLAN, *, has_it=True, **schedule):
        self.site.write("plan.json", plan)
        self.site.configure(schedules={"job": NIGHTLY | schedule} if has_it else {}, **self.sections)
        configuration = load_config(self.site.folder / "planward.yaml", secrets=False)
        cron = Cron(self.site.connection, configuration)
        self.members[cron] = heartbeat.Heartbeat(self.site.connection, configuration, lambda: None).membership
        self.members[cron].join(self.site.connection)
        self.set_clock()
        self.work(cron)
        return cron

    def remove(self, cron):
        self.members.pop(cron).leave(self.site.connection)

    def set_clock(self, time=None):
        connection = self.site.connection
        if time:
            connection.skew += datetime.fromisoformat(time).timestamp() + 0.1 - connection.now()
            self.service.skew_clock(connection.skew)
        for membership in self.members.values():
            membership.beat(connection, 60)

    def work(self, cron):
        while not cron.tick():
            pass

    def at(self, time):
        """Let all the workers work at once."""
        self.set_clock(time)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.work, list(self.members)))

    def plans(self):
        return sorted(plan.plan_id for plan in self.service.record.plans(PlanFilter()))

    def runs(self):
        return [(f"{run.scheduled_at:%d %H:%M}", run.status) for run in self.service.schedules("job")[0].runs[::-1]]

    def stored(self, plan_id):
        with self.service.reading(plan_id) as reader:
            return reader.state.plan

    def back_up(self):
        """Returns what restores the backup."""
        redis = self.site.redis.client
        dumps = {key: redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in redis.scan_iter()}

        def restore():
            redis.flushall()
            for key, dump in dumps.items():
                redis.restore(key, 0, dump)

        return restore


@pytest.fixture
def fleet(site, monkeypatch, caplog):
    fleet = Fleet(site, monkeypatch)
    with fleet.service:
        yield fleet
    assert [record for record in caplog.get_records("call") if record.exc_info] == []


def test_workers_submit_a_time_once_with_its_inputs_and_its_principal(fleet):
    fleet.sections = {"principals": PRINCIPALS}
    for _ in range(4):
        fleet.add(PLAN | {"inputs": {"a": 1, "b": 1}}, inputs={"b": 2}, principal="billing", timezone="Europe/Oslo")

    fleet.at("2031-01-02T00:59:30Z")
    assert fleet.plans() == []  # nor the one of the night before, when the schedule did not exist
    fleet.at("2031-01-02T01:00Z")

    [plan_id] = fleet.plans()
    assert plan_id == "job-2031-01-02T01:00:00Z"
    assert fleet.stored(plan_id).inputs == {"a": 1, "b": 2, "scheduled_at": "2031-01-02T01:00:00Z"}
    assert fleet.service.status(plan_id).principal == "billing"
    assert fleet.service.schedules()[0].next_run == datetime(2031, 1, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 2 * * *", "2031-03-30", ["01:00"]),
        ("30 2 * * *", "2031-10-26", ["00:30"]),
        ("0 * * * *", "2031-03-30", ["01:00", "02:00"]),
        ("0 * * * *", "2031-10-26", ["01:00", "02:00"]),
    ],
)
def test_a_clock_change_neither_repeats_nor_drops_a_run(fleet, cron, day, times):
    fleet.set_clock(f"{day}T00:10Z")
    for time in ("00:30", "01:00", "01:10", "01:30", "02:00", "02:30"):
        worker = fleet.add(cron=cron, timezone="Europe/Oslo", overlap="allow")
        fleet.at(f"{day}T{time}Z")
        fleet.remove(worker)
    assert fleet.plans() == [f"job-{day}T{time}:00Z" for time in times]


@pytest.mark.parametrize("commits", [1, 2, 3])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_crash_after_any_commit_leaves_one_run(fleet, monkeypatch, commits, is_edited):
    first, made, commit = fleet.add(), count(1), Journals._execute_commit

    def crashing(*args):
        committed = commit(*args)
        if next(made) == commits:
            raise Crash
        return committed

    monkeypatch.setattr(Journals, "_execute_commit", crashing)
    with pytest.raises(Crash):
        fleet.at("2031-01-01T02:00Z")
    fleet.remove(first)
    fleet.add(PLAN | {"goal": "new"} if is_edited else PLAN)

    assert (fleet.plans(), fleet.runs(), fleet.service.escalations()) == ([TWO], [("01 02:00", "queued")], [])
    assert fleet.stored(TWO).goal == ("new" if is_edited and commits == 1 else None)


def test_an_old_worker_that_submits_late_is_not_another_sender(fleet, monkeypatch):
    submit = Journal.submit

    def overtaken(*args, **options):
        monkeypatch.setattr(Journal, "submit", submit)
        fleet.add(PLAN | {"goal": "new"})
        return submit(*args, **options)

    fleet.add()
    monkeypatch.setattr(Journal, "submit", overtaken)
    fleet.at("2031-01-01T02:00Z")

    assert (fleet.runs(), fleet.stored(TWO).goal, fleet.service.escalations()) == ([("01 02:00", "queued")], "new", [])


def test_during_a_deploy_the_last_worker_to_start_has_its_way(fleet):
    fleet.add()
    fleet.add(PLAN | {"goal": "new"}, cron="30 0,2 * * *", catch_up="2h")

    for time in ("02:00", "02:30"):
        fleet.at(f"2031-01-01T{time}Z")

    assert [(name, fleet.stored(name).goal) for name in fleet.plans()] == [("job-2031-01-01T02:30:00Z", "new")]


@pytest.mark.parametrize(("edited", "status"), [("0 2 * * 1-5", "queued"), ("5 2 * * *", "skipped")])
def test_a_time_in_the_gap_of_a_deploy_runs_if_both_crons_have_it(fleet, edited, status):
    fleet.remove(fleet.add())
    fleet.set_clock("2031-01-01T02:10Z")
    fleet.add(cron=edited)
    assert fleet.runs() == [("01 02:00", status)]


def test_a_schedule_that_was_removed_is_new_when_it_comes_back(fleet):
    fleet.remove(fleet.add())
    fleet.add(has_it=False)
    fleet.site.redis.client.set(keys.STEADY_SINCE, 1, px=60_000)
    fleet.set_clock("2031-01-01T01:30Z")
    workers.tidy(fleet.site.connection)
    fleet.at("2031-01-01T02:10Z")
    assert fleet.service.schedules() == []

    fleet.add()

    assert fleet.runs() == []


@pytest.mark.parametrize(("overlap", "first"), [("allow", "queued"), ("skip", "skipped")])
def test_after_an_outage_only_the_times_within_catch_up_run(fleet, caplog, overlap, first):
    fleet.add(cron="0 * * * *", catch_up="2h", overlap=overlap)

    fleet.at("2031-01-01T06:30Z")

    assert fleet.runs() == [("01 02:00", "missed"), ("01 05:00", first), ("01 06:00", "queued")]
    assert f"{TWO}. It was 4.5h late, and catch_up is 2h. Later times that were missed too: 2, the last" in caplog.text
    assert fleet.service.escalations() == []


def test_a_run_is_skipped_while_the_one_before_has_not_ended(fleet):
    fleet.add()
    fleet.at("2031-01-01T02:00Z")
    fleet.at("2031-01-02T02:00Z")
    with pytest.raises(PlanwardError, match=f"{TWO} has not ended"):
        fleet.service.run_schedule("job", by="ida", at=datetime(2031, 1, 2, 2, tzinfo=UTC))
    fleet.service.steer(TWO, "cancel", by="ida")
    fleet.at("2031-01-03T02:00Z")

    assert fleet.runs() == [("01 02:00", "cancelled"), ("02 02:00", "skipped"), ("03 02:00", "queued")]
    assert fleet.service.escalations() == []


@pytest.mark.parametrize(("sender", "goal"), [("shop", None), ("billing", "other")])
def test_an_id_that_another_sender_took_opens_a_case(fleet, sender, goal):
    fleet.sections = {"principals": PRINCIPALS}
    fleet.add(principal="billing")
    fleet.add(principal="billing")
    with client_of(fleet.site, sender) as other:
        other.submit(PLAN | {"plan_id": TWO, "goal": goal, "inputs": {"scheduled_at": TWO[4:]}})

    fleet.at("2031-01-01T02:00Z")
    fleet.at("2031-01-02T02:00Z")

    [case] = fleet.service.escalations()
    assert (case.reason, case.plan_id, case.principal) == ("schedule_skipped", TWO, "billing")
    assert fleet.runs() == [("01 02:00", "skipped"), ("02 02:00", "queued")]


def test_the_times_of_a_pause_never_run_but_a_person_can_ask_for_one(fleet):
    fleet.add(overlap="allow")
    fleet.service.switch_schedule("job", pause=True, by="ida")
    fleet.at("2031-01-01T02:10Z")
    fleet.service.switch_schedule("job", pause=False, by="otto")
    fleet.at("2031-01-01T02:20Z")
    assert (fleet.plans(), fleet.service.schedules()[0].switched.by) == ([], "otto")

    for is_new, now in ((True, "02:30"), (False, "02:40")):
        assert fleet.service.run_schedule("job", by="ida", at=datetime(2031, 1, 1, 2, tzinfo=UTC)) == (TWO, is_new)
        fleet.at(f"2031-01-01T{now}Z")

    assert fleet.plans() == [TWO]
    for year, why in ((2032, "has not come"), (2030, "key_retention")):
        with pytest.raises(PlanwardError, match=why):
            fleet.service.run_schedule("job", by="ida", at=datetime(year, 1, 1, tzinfo=UTC))


def test_a_request_whose_commit_loses_its_reply_is_one_run(fleet, monkeypatch):
    fleet.add(overlap="allow")
    commit = Journals._execute_commit
    with monkeypatch.context() as patch:
        patch.setattr(Journals, "_execute_commit", lambda *args: commit(*args) and False)
        plan_id, is_new = fleet.service.run_schedule("job", by="ida")
    fleet.at("2031-01-01T01:01Z")
    assert (fleet.plans(), is_new) == ([plan_id], True)


def test_only_the_latest_runs_are_kept_and_none_comes_back(fleet):
    fleet.add(cron="* * * * *", overlap="allow")
    fleet.add(cron="* * * * *", overlap="allow")
    for time in ("01:05", "01:40"):
        fleet.at(f"2031-01-01T{time}Z")
    assert len(fleet.plans()) == 40
    assert fleet.runs() == [(f"01 01:{minute}", "queued") for minute in range(21, 41)]


@pytest.mark.parametrize(("noticed", "status"), [("02:10", "queued"), ("04:00", "lost")])
def test_a_run_that_the_store_has_lost_comes_again_under_its_id(fleet, noticed, status):
    fleet.add()
    restore = fleet.back_up()
    fleet.at("2031-01-01T02:00Z")

    restore()
    fleet.at(f"2031-01-01T{noticed}Z")

    assert (fleet.runs(), fleet.plans()) == ([("01 02:00", status)], [TWO] if status == "queued" else [])


def test_a_flush_lifts_no_pause(fleet):
    fleet.add()
    fleet.service.switch_schedule("job", pause=True, by="ida")
    fleet.at("2031-01-01T01:30Z")

    fleet.site.redis.client.flushall()
    for time in ("01:40", "02:00"):
        fleet.at(f"2031-01-01T{time}Z")

    assert (fleet.plans(), fleet.service.schedules()[0].status) == ([], "paused")


def test_an_operator_steers_in_the_console_and_a_double_click_is_one_run(fleet):
    fleet.sections = {"principals": PRINCIPALS}
    fleet.set_clock(datetime.now(UTC).isoformat())
    worker = fleet.add(cron="0 0 29 2 *", principal="billing", overlap="allow")
    with console_of(fleet.site) as console:
        otto, rita = console("otto"), console("rita")
        [at] = values(otto.get("/schedules/job/run"), "at")
        for action in ("pause", "resume", "run"):
            assert post(rita, f"/schedules/job/{action}", at=at).status_code == 403
        assert console("billing").get("/schedules").status_code == 403
        assert "Did you mean" in words(otto.get("/schedules/jobs"), 404)
        assert "lacks the run's time" in words(post(otto, "/schedules/job/run", at="soon"))

        post(otto, "/schedules/job/pause", note="The bank is down")
        for _ in range(2):
            assert post(otto, "/schedules/job/run", at=at, note="<b>again</b>").status_code == 303
            fleet.work(worker)

        assert fleet.plans() == [f"job-{at}"]
        assert "paused by otto" in words(rita.get("/schedules"), 200)
        page = words(rita.get("/schedules/job"), 200)
        assert "The bank is down" in page and "Asked for by otto: <b>again</b>" in page and "Resume" not in page
        post(otto, "/schedules/job/resume")
        assert "Resumed by otto" in words(otto.get("/schedules/job"), 200)


@pytest.mark.slow
def test_real_workers_run_a_time_once_even_after_a_flush(fleet, site, bank):
    fleet.set_clock((now := datetime.now(UTC)).replace(year=now.year - 1, day=1).isoformat())
    fleet.remove(fleet.add(cron="0 0 1 * *", catch_up="32d"))
    site.connection.skew = 0
    site.add_worker(), site.add_worker()
    site.await_workers(2)
    [plan_id] = until(fleet.plans)
    assert plan_id == f"job-{now:%Y-%m}-01T00:00:00Z"
    assert site.ended(plan_id).status == "success"

    site.redis.client.flushall()

    until(lambda: fleet.service.known_status(plan_id) == "success")
    assert bank.refs() == [plan_id[4:]]


@pytest.mark.slow
def test_runs_behind_an_escalated_one_open_one_case(fleet, site):
    fleet.set_clock(datetime.now(UTC).isoformat())
    fleet.add({"steps": [send("a", requires_approval=True)]}, cron="0 0 29 2 *")
    worker = site.add_worker()
    plan_id = site.cli("schedules", "run", "job", "--by", "ida").stdout.strip()
    until(lambda: fleet.service.known_status(plan_id) == "escalated" and '"run_requested"' in worker.output())
    worker.crash()

    for year in (2104, 2108):
        fleet.at(f"{year}-02-29T00:00Z")

    [case] = [case for case in fleet.service.escalations() if case.reason == "schedule_skipped"]
    runs = json.loads(site.cli("schedules", "--json").stdout)["runs"]
    skipped = [run["escalation_id"] for run in runs if run["status"] == "skipped"]
    assert (case.plan_id, skipped, runs[-1]["by"]) == (plan_id, [case.escalation_id] * 2, "ida")
    fleet.service.resolve(case.escalation_id, "dismiss", by="ida")
    fleet.at("2112-02-29T00:00Z")
    assert [one.reason for one in fleet.service.escalations()] == ["approval", "schedule_skipped"]
