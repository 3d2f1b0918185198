"""The archive, on SQLite and on PostgreSQL. The shared worker has no URL, so each test feeds and expires by itself."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

import planward
from planward.contracts.record import PlanFilter
from planward.contracts.storage import Storage
from planward.envelopes import body_of
from planward.store.archive import tables
from planward.store.archive.location import Location, locate
from planward.store.archive.plans import Plans
from planward.store.archive.stored import StoredPlans
from planward.store.redis import archiving, keys, retention, workers
from planward.store.redis.journals import Journals
from planward.worker.maintenance.archiver import Archiver
from support.bank import Bank, Mishap
from support.console import CARD, console_of, post, values, words
from support.deployment import Deployment, balance, send
from support.postgres import running_postgres
from support.processes import until
from support.web import PRINCIPALS, TOKENS, client_of

TOOLS = {"bank.send": {"sensitive": ["card"], "undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}}
AT_ONCE = Storage().model_copy(update={"retention": timedelta(0)})
_numbers = itertools.count()


def unique(word):
    return f"{word}-{next(_numbers)}"


def refusal(call, *args, **options):
    with pytest.raises(planward.PlanwardError) as raised:
        call(*args, **options)
    return f"{raised.value.code}: {raised.value.message}"


class Archived:
    """`client` has the archive's URL, and `plain` has not."""

    def __init__(self, site, url):
        self.site, self.url, self.bank, self.connection = site, url, site.bank, site.connection
        self.plain, self.client = site.client, planward.Client(site.redis.url, token=TOKENS["billing"])
        self.archiver, self.plans = Archiver(self.connection, Location(url), "feeder", 10), Plans(Location(url))

    def run(self, *steps, plan_id=None, **fields):
        plan = {"plan_id": plan_id or unique("plan"), "steps": list(steps) or [balance("a")], **fields}
        with client_of(self.site, "shop" if "tenant" in fields else "billing") as sender:
            return self.site.ended(sender.submit(plan)).plan_id

    def feed(self):
        until(lambda: self.archiver.feed() and not archiving.unarchived(self.connection, 1))
        self.archiver.feed()

    def expire(self):
        retention.expire(self.connection, AT_ONCE)

    def is_in_redis(self, plan_id):
        return bool(self.connection.execute("EXISTS", keys.journal(plan_id)))

    def archive(self, plan_id):
        until(lambda: self.feed() or self.expire() or not self.is_in_redis(plan_id))
        return plan_id

    def forget_keys(self, plan_id):
        assert self.connection.execute("DEL", keys.tombstone(plan_id))

    def found(self, **filters):
        return [plan.plan_id for plan in self.client.plans(**filters)]

    def holds(self, word):
        if file := Location(self.url).file:
            return any(word.encode() in one.read_bytes() for one in file.parent.glob(f"{file.name}*"))
        with self.plans.reading() as connection:
            return any(word in str(connection.execute(select(one)).all()) for one in tables.metadata.sorted_tables)

    def findings(self, client=None):
        found = (client or self.client)._service.examine(None)
        return " ".join(f"{one.level}: {one.found}" for one in found if one.subject == "archive")

    def outage(self, *names):
        """Its table goes away, or comes back."""
        with self.plans.reading() as connection:
            connection.execute(text("ALTER TABLE {} RENAME TO {}".format(*names)))
            connection.commit()

    def go_down(self):
        self.outage("planward_archive", "away")
        self.client._service.stored.close()

    def come_back(self):
        self.outage("away", "planward_archive")

    def close(self):
        for one in (self.client, self.plans, self.archiver._archive):
            one.close()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Bank()) as bank, closing(Deployment(tmp_path_factory.mktemp("archive"), bank)) as site:
        site.start(tools=TOOLS, principals=PRINCIPALS | {"shop": PRINCIPALS["shop"] | {"tenants": ["acme"]}})
        site.await_workers()
        yield site


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def new_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_schema
    return lambda: f"sqlite:///{tmp_path / unique('archive')}.db"


@pytest.fixture
def store(shared, new_url, monkeypatch):
    monkeypatch.setenv("PLANWARD_ARCHIVE_URL", url := new_url())
    with closing(Archived(shared, url)) as store:
        archiving.declare(store.connection)
        yield store
        archiving.detach(store.connection, "a test", None)
        store.connection.execute("DEL", keys.ERASURES)
        until(lambda: not retention.expire(store.connection, AT_ONCE))


def approved(store, **fields):
    """A plan whose transfer rita has amended, and its case."""
    ref = unique("ref")
    plan_id = store.client.submit({"steps": [send(ref, requires_approval=True)], **fields})
    case = store.site.case(plan_id)
    args = {"ref": ref, "cents": 90, "card": CARD}
    store.client.resolve(case.escalation_id, "approve", by="rita", args=args, note="Anna Karenina asked")
    return store.site.ended(plan_id).plan_id, case


# Reading


def test_an_archived_plan_reads_as_it_did_in_redis(store):
    plan_id, case = approved(store, inputs={"page": "long " * 2000}, metadata={"customer": "anna"})
    client, service = store.client, store.client._service
    looks = (client.status, client.decisions, client.changes, client.events, client.wait, service.rollback_preview)
    before = [look(plan_id) for look in looks], list(client.plans(metadata={"customer": "anna"}))
    store.archive(plan_id)
    assert ([look(plan_id) for look in looks], list(client.plans(metadata={"customer": "anna"}))) == before
    assert service.escalation(case.escalation_id) == case
    assert refusal(client.resolve, case.escalation_id, "reject", by="raj").startswith("already_resolved")
    assert "has ended as success" in refusal(client.cancel, plan_id, by="raj") and not store.is_in_redis(plan_id)
    assert "No step waits" in refusal(client.signal, plan_id, "go") and not store.is_in_redis(plan_id)
    assert "set PLANWARD_ARCHIVE_URL" in refusal(store.plain.status, plan_id)


def test_a_search_without_the_archives_url_says_that_it_is_not_whole_and_erases_nothing(store, caplog):
    plan_id = store.archive(store.run())
    assert store.found(text=plan_id) == [plan_id] and "PLANWARD_ARCHIVE_URL" not in caplog.text
    assert not any(plan for _, plan in StoredPlans(store.connection, None).scan(PlanFilter(text=plan_id), None))
    assert "Set PLANWARD_ARCHIVE_URL" in caplog.text
    assert "Nothing was erased" in refusal(store.plain.erase, by="olga", text=plan_id)


@pytest.mark.parametrize("dies_in", [(Plans, "keep"), (archiving, "finish")])
def test_a_worker_that_dies_while_it_copies_lets_nothing_expire(store, monkeypatch, dies_in):
    plan_id = store.run()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*dies_in, lambda *_: sys.exit())
        store.feed()
    store.expire()
    assert store.is_in_redis(plan_id)
    assert store.found(text=store.archive(plan_id)) == [plan_id]


def test_the_console_shows_an_archived_plan_and_its_case_masked_and_only_to_those_who_may_see_it(store):
    plan_id, case = approved(store)
    store.archive(plan_id)
    with console_of(store.site) as console:
        for _ in ("with its tombstone", "without"):
            assert f'href="/plans/{plan_id}"' in console("audrey").get("/plans").text
            for path in (
                f"/plans/{plan_id}",
                f"/plans/{plan_id}/steps/{case.step_id}",
                f"/cases/{case.escalation_id}",
            ):
                page = words(console("audrey").get(path), 200)
                assert case.step_id in page and CARD not in page
                assert [console(name).get(path).status_code for name in ("billing", "shop")] == [200, 404]
            assert "rita" in page
            store.connection.execute("DEL", keys.tombstone(plan_id))
        store.client.erase(plan_id, by="olga")
        assert "olga erased" in words(console("audrey").get(f"/plans/{plan_id}"), 410)


def test_every_list_tells_of_a_write_that_a_rollback_has_left(store, monkeypatch):
    monkeypatch.setattr("planward.web.console.plan_list._LONGEST_READ", 0)
    step = send(ref := unique("ref"), idempotency_key=ref)
    store.run(step)
    partly, wholly = store.run(step, send(unique("ref")), goal=ref), store.run(send(unique("ref")), goal=ref)
    for plan_id in (partly, wholly):
        store.client.rollback(plan_id, by="olga")
        assert store.site.ended(plan_id).status == "rolled_back"
    [warning] = store.client.status(partly).warnings

    def listed():
        return {plan.plan_id: plan.warnings for plan in store.client.plans(text=ref)}

    assert listed() == {partly: [warning], wholly: []}
    assert store.site.cli("plans", "--text", ref).stdout.count(warning) == 1
    with console_of(store.site) as console:
        assert words(console("audrey").get("/plans", params={"q": ref})).count(warning) == 1
    store.connection.execute("HDEL", keys.CAVEATS, wholly)  # as an earlier release leaves it
    assert "may stand" in listed()[wholly][0]
    store.archive(partly), store.archive(wholly)
    assert listed() == {partly: [warning], wholly: []} and not store.connection.execute("HEXISTS", keys.CAVEATS, partly)


def test_pages_run_across_redis_and_the_archive_with_no_plan_twice(store, monkeypatch):
    monkeypatch.setattr("planward.store.archive.plans._PAGE", 2)
    labels = {"tenant": "acme", "metadata": {"order": 42}}
    ids = [store.archive(store.run(**labels)) for _ in range(3)]
    ids += [store.run(**labels), store.run(tenant="acme")]
    store.feed()  # these two are in both
    ids += [store.run(**labels)]
    del ids[4]
    wanted, after, seen = PlanFilter.of(tenant="acme", metadata={"order": "42"}, text="PLAN-"), None, []
    while (page := store.client._service.record.page(wanted, 2, after)).next:
        seen, after = seen + page.items, page.next
    assert [plan.plan_id for plan in seen + page.items] == ids[::-1]
    assert store.found(since=page.items[0].submitted_at, until=seen[-1].submitted_at) == ids[:1]
    assert store.found(status="failed") == store.found(tenant="other") == []


def test_a_cursor_does_not_name_an_archived_plan_that_matches_only_where_it_is_masked(store):
    _, secret, newest = [store.archive(store.run(goal=goal)) for goal in ("4242", "Card 4242", "4242")]

    def shown(plan):
        return plan.model_copy(update={"goal": "Card ***"}) if plan.plan_id == secret else plan

    page = store.client._service.record.page(PlanFilter.of(text="4242"), 1, None, shown)
    assert bytes.fromhex(page.next.partition("-")[2]).decode() == newest


def test_odd_text_is_archived_and_found(store):
    odd = {"nul": "a\x00b", "long": "".join(map(str, range(9000))), "k\x00": "100%_\\", "emoji": "👩‍👩‍👧\u2028"}
    plan_id = store.archive(
        store.run(plan_id=unique("odd\x00'é"), goal="\x00\n", correlation_id="c\x00" * 50, metadata=odd)
    )
    assert store.client.status(plan_id).metadata == odd
    for filters in ({"metadata": odd}, {"correlation_id": "c\x00" * 50}, {"text": "A\x00B"}, {"text": "0%_\\"}):
        assert store.found(**filters) == [plan_id]
    assert store.found(text="1%0") == []
    assert store.plans.find("half \ud800") is None


def test_an_id_that_is_used_again_is_a_second_plan_and_a_filter_erases_only_its_own(store):
    plan_id = store.archive(store.run(metadata={"customer": "anna"}))
    store.forget_keys(plan_id)
    store.archive(store.run(plan_id=plan_id, metadata={"customer": "anna"}))  # the same content, so the same nonce
    store.forget_keys(plan_id)
    store.run(plan_id=plan_id, metadata={"customer": "omar"})
    assert [plan.metadata["customer"] for plan in store.client.plans(text=plan_id)] == ["omar", "anna", "anna"]
    with console_of(store.site) as console:
        assert words(console("audrey").get("/plans", params={"q": plan_id})).count("An earlier plan with this id") == 2
    store.site.env["PLANWARD_ARCHIVE_URL"] = store.url
    audit = store.site.cli("audit", "--text", plan_id, "--json").stdout
    del store.site.env["PLANWARD_ARCHIVE_URL"]
    assert len({json.loads(line)["timestamp"] for line in audit.splitlines()}) == 3
    store.client.erase(by="olga", metadata={"customer": "anna"})
    assert not store.holds("anna") and store.client.status(plan_id).metadata == {"customer": "omar"}


@pytest.mark.parametrize("later", ["in Redis", "archived"])
@pytest.mark.parametrize(("erased", "kept"), [("anna", "omar"), ("omar", "anna")])
def test_a_filter_empties_the_unread_messages_of_only_its_own_plan_with_that_id(
    store, monkeypatch, later, erased, kept
):
    monkeypatch.setattr("planward.store.redis.erasure._CLOCKS_DIFFER", 0.001)
    store.forget_keys(plan_id := store.archive(store.run(correlation_id="anna")))
    store.run(plan_id=plan_id, correlation_id="omar")
    if later == "archived":
        store.archive(plan_id)
    store.client.erase(by="olga", correlation_id=erased)
    unread = [json.loads(body_of(one.encode())) for one in store.site.redis.client.lrange(keys.RESULTS_QUEUE, 0, -1)]
    assert {one["correlation_id"] for one in unread if one["plan_id"] == plan_id} == {None, kept}


# Feeding


def test_nothing_expires_while_the_archive_is_down_and_no_plan_waits(store):
    store.feed()
    store.go_down()
    plan_id = store.run()
    store.archiver.feed()
    store.expire()
    assert store.client.status(plan_id).status == "success" and store.is_in_redis(plan_id)
    assert "is unavailable" in store.findings() and "no worker has its URL" in store.findings()
    assert "Set PLANWARD_ARCHIVE_URL" not in store.findings() and "not checked" in store.findings(store.plain)
    assert b'planward_archive_backlog{kind="plans"} 1.0' in store.client._service.metrics()
    assert refusal(store.client.status, "unknown").startswith("store_unavailable")
    store.come_back()
    assert store.client.status(store.archive(plan_id)).status == "success"


def test_plans_from_before_the_archive_get_there_and_one_that_is_given_up_holds_nothing_back(store):
    first = store.run()
    store.expire()
    assert store.is_in_redis(first)
    store.client._service.detach_archive(by="olga")
    until(lambda: store.expire() or not store.is_in_redis(first))
    second = store.run()
    archiving.forget_unless_linked(store.connection)
    assert not store.connection.execute("EXISTS", keys.UNARCHIVED)
    store.archiver.feed()
    assert store.found() == [store.archive(second)]


def test_a_different_archive_is_not_fed_and_says_so(store, new_url):
    store.feed()
    plan_id = store.run()
    other = Archiver(store.connection, Location(new_url()), "feeder", 10)
    other.feed()
    store.expire()
    assert store.is_in_redis(plan_id) and "is not the one that this store has" in store.findings()


def test_a_plan_that_cannot_be_copied_holds_up_no_other(store):
    broken, fine = store.run(), store.run()
    store.connection.execute("RPUSH", keys.journal(broken), json.dumps(["x", 1, ["FromTheFuture"]]))
    store.archive(fine)
    assert store.is_in_redis(broken) and f'Plan "{broken}" cannot be archived' in store.findings()
    store.connection.execute("RPOP", keys.journal(broken))


def test_a_plan_that_changes_during_its_copy_is_copied_again_and_a_late_copy_replaces_nothing(store):
    store.feed()
    plan_id = store.run(send(unique("ref")))
    last_entry, stale = archiving.read(store.connection, plan_id)
    store.plans.keep([stale])
    store.client.rollback(plan_id, by="olga")
    store.site.ended(plan_id)
    assert store.found(status="success") == [] and store.found() == [plan_id]
    archiving.finish(store.connection, store.plans.id, plan_id, last_entry)
    store.expire()
    assert store.is_in_redis(plan_id)
    store.archive(plan_id)
    store.plans.keep([stale])
    assert store.client.status(plan_id).status == "rolled_back" and store.found(status="rolled_back") == [plan_id]


def test_archive_retention_deletes_old_plans(store, monkeypatch):
    plan_id = store.archive(store.run(goal="Karenina"))
    monkeypatch.setattr(workers, "storage", lambda connection: Storage(archive_retention="1h"))
    store.feed()
    assert store.found() == [plan_id]
    monkeypatch.setattr(workers, "storage", lambda connection: Storage(archive_retention="1ms"))
    store.feed()
    assert store.found() == [] and not store.holds("Karenina") and not store.holds(plan_id)


# Rolling back


@pytest.mark.parametrize("read", ["tail", "values"])
def test_a_plan_that_comes_back_from_the_archive_while_it_is_read_is_still_found(store, monkeypatch, read):
    plan_id = store.archive(store.run(send(unique("ref"))))
    original = getattr(Journals, read)

    def then_it_comes_back(*args):
        found = original(*args)
        monkeypatch.setattr(Journals, read, original)
        store.client.rollback(plan_id, by="olga")
        return found

    with closing(StoredPlans(store.connection, locate(None))) as stored:
        entries, reader = stored.reader(plan_id).fetch() if read == "values" else None, stored.reader(plan_id)
        monkeypatch.setattr(Journals, read, then_it_comes_back)
        reader.catch_up(entries)
    assert reader.state.plan_id == plan_id and store.site.ended(plan_id).status == "rolled_back"


def test_many_people_roll_an_archived_plan_back_at_once_and_it_is_undone_once(store):
    ref, read = unique("ref"), []
    plan_id = store.run(send(ref, idempotency_key=ref), tenant="acme")
    read += store.client.consume_results(follow=False)
    store.archive(plan_id)

    def roll_back(name):
        try:
            with planward.Client(store.site.redis.url) as client:
                client.rollback(plan_id, by=name)
        except planward.PlanwardError as error:
            assert "has no write to undo" in error.message

    with ThreadPoolExecutor(4) as people:
        list(people.map(roll_back, "abcd"))
    assert store.site.ended(plan_id).status == "rolled_back" and len(store.bank.asked("reverse", ref)) == 1
    assert [plan.plan_id for plan in store.plain.plans(tenant="acme")] == [plan_id]
    read += store.client.consume_results(follow=False)
    assert [one for one in read if one.plan_id == plan_id] == store.client.changes(plan_id)
    assert "has no write to undo" in refusal(store.client.rollback, store.archive(plan_id), by="e")
    store.run(send(ref, idempotency_key=ref), tenant="acme")
    assert len(store.bank.made(ref)) == 2  # its key is free again


def test_the_console_rolls_an_archived_plan_back(store):
    path = f"/plans/{store.archive(plan_id := store.run(send(unique('ref'))))}/rollback"
    with console_of(store.site) as console:
        otto = console("otto")
        post(otto, path, premise=values(otto.get(path), "premise")[0])
    assert store.site.ended(plan_id).status == "rolled_back"


def test_a_write_that_another_plan_relied_on_after_it_was_archived_is_not_undone_unasked(store):
    step = send(ref := unique("ref"), idempotency_key=ref)
    plan_id = store.archive(store.run(step))
    [record] = store.connection.tombstone(plan_id).records
    other = store.run(step)
    store.client.rollback(plan_id, by="olga")
    case = store.site.case(plan_id)
    assert f"{other} has relied on this effect" in case.question and not store.bank.asked("reverse", ref)
    assert store.connection.execute("TTL", keys.shared(record)) == -1
    store.client.resolve(case.escalation_id, "reject", by="olga")


def failed_then_continued(store, **fields):
    step, unlucky = send(unique("ref")), send(unique("ref"))
    store.bank.plan("send", unlucky["step_id"], Mishap(status=402, applied=False))
    old = store.run(step, unlucky, on_failure="stop", **fields)
    return old, store.archive(store.run(step, unlucky, continues=old)), store.archive(old)


def test_a_rollback_is_refused_if_the_plan_was_continued_or_its_copy_is_stale_or_its_keys_are_gone(store):
    old, new, _ = failed_then_continued(store)
    assert f'Plan "{new}" continues this one' in refusal(store.client.rollback, old, by="olga")

    plan_id = store.run(send(ref := unique("ref")))
    _, stale = archiving.read(store.connection, plan_id)
    store.client.rollback(plan_id, by="olga")
    store.archive(store.site.ended(plan_id).plan_id)
    store.plans.expire(2**60)
    store.plans.keep([stale])  # as in an archive that was restored from a backup
    assert "may lack calls" in refusal(store.client.rollback, plan_id, by="olga")
    store.forget_keys(plan_id)
    assert "key_retention" in refusal(store.client.rollback, plan_id, by="olga")
    assert len(store.bank.asked("reverse", ref)) == 1 and not store.is_in_redis(plan_id)


def test_a_plan_that_was_erased_meanwhile_is_not_put_back(store):
    plan_id = store.archive(store.run(send(unique("ref"))))
    store.client._service.stored.restore(plan_id, lambda tx: store.plain.erase(plan_id, by="olga"))
    assert not store.is_in_redis(plan_id) and "was erased" in refusal(store.client.rollback, plan_id, by="olga")


# Erasing


@pytest.mark.parametrize("stage", ["not copied", "copied", "expired", "keys gone"])
def test_an_erasure_reaches_the_archive_even_when_that_is_down_and_keeps_who_decided(store, stage):
    store.feed()
    plan_id, case = approved(store, goal="Karenina", correlation_id="Karenina", metadata={"Karenina": "Karenina"})
    _, on_its_way = archiving.read(store.connection, plan_id)
    if stage != "not copied":
        store.feed() if stage == "copied" else store.archive(plan_id)
        assert store.holds("Karenina")
    store.go_down()
    if stage == "keys gone":
        store.forget_keys(plan_id)
        assert "set PLANWARD_ARCHIVE_URL" in refusal(store.plain.erase, plan_id, by="olga")
        assert "will be erased when it is back" in refusal(store.client.erase, plan_id, by="olga")
    else:
        store.plain.erase(plan_id, by="olga")
    assert "Some erasures have not reached" in store.findings()
    store.come_back()
    store.feed()
    store.plans.keep([on_its_way])
    assert not store.holds("Karenina") and not store.holds(CARD) and not archiving.has_erasures(store.connection)
    store.connection.execute("DEL", keys.tombstone(plan_id))
    [decision] = store.client.decisions(plan_id)
    assert (decision.by, decision.action, decision.args, decision.note) == ("rita", "approve", None, None)
    assert "was erased" in refusal(store.client.status, plan_id) and store.found(text="Karenina") == []
    assert refusal(store.client._service.escalation, case.escalation_id).startswith("not_found")


def test_an_erasure_takes_the_plans_that_the_plan_continues_and_no_reader_waits_for_a_worker(store):
    old, new, _ = failed_then_continued(store, goal="Karenina")
    bystander = store.archive(store.run(goal="Vronsky"))
    store.forget_keys(old)
    store.plain.erase(new, by="olga")
    assert store.found(text="Karenina") == [] and not store.holds("Karenina")
    assert store.found(text="Vronsky") == [bystander]
    assert refusal(store.client.erase, "unknown", by="olga").startswith("not_found")


def test_an_erasure_spares_a_later_plan_that_has_the_id_of_the_one_that_was_continued(store):
    old, new, _ = failed_then_continued(store, goal="Karenina")
    store.forget_keys(old)
    store.archive(store.run(plan_id=old, goal="Vronsky"))
    store.client.erase(new, by="olga")
    assert store.client.status(old).goal == "Vronsky" and not store.holds("Karenina")


def test_an_erasure_of_a_continued_plan_is_refused_while_the_archive_has_its_data_in_the_successor(store):
    old, new, _ = failed_then_continued(store, goal="Karenina")
    assert f'Plan "{new}" continues' in refusal(store.client.erase, old, by="olga")
    store.client.erase(new, by="olga")
    store.client.erase(old, by="olga")
    assert not store.holds("Karenina")


def test_an_erasure_of_many_plans_rewrites_the_file_once(store, monkeypatch):
    ids, scrubs = [store.run(goal="Karenina") for _ in range(3)], []
    for plan_id in ids:
        store.forget_keys(store.archive(plan_id))
    monkeypatch.setattr(Plans, "scrub", lambda plans: scrubs.append(plans))
    assert store.client.erase(text="Karenina", by="olga").erased == ids[::-1] and len(scrubs) == 1


# The database


def test_the_migrations_make_the_tables_and_a_newer_archive_is_refused(new_url):
    with closing(Plans(location := Location(new_url()))) as plans, plans.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSIONS})
        assert compare_metadata(context, tables.metadata) == [] and context.get_current_revision() == tables.REVISION
        connection.execute(text(f"UPDATE {tables.VERSIONS} SET version_num = 'later'"))
        connection.commit()
    assert refusal(Plans, location).startswith("newer_format")


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@127.0.0.1/db", "sqlite://", "postgresql://u:a@hunter2@127.0.0.1:x/db"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    said = refusal(lambda: Location(url).check() or Plans(Location(url)))
    assert said.startswith("invalid_config: PLANWARD_ARCHIVE_URL") and "hunter2" not in said


def test_the_embedded_server_has_an_archive_only_with_the_extra_and_unless_told_not_to(tmp_path, monkeypatch):
    assert locate(tmp_path).file == tmp_path / "archive.db" and locate(None) is None
    with monkeypatch.context() as patch:
        patch.setenv("PLANWARD_ARCHIVE_URL", "none")
        assert locate(tmp_path) is None
    monkeypatch.setitem(sys.modules, "alembic", None)
    assert locate(tmp_path) is None and "Add the archive extra" in refusal(Location("sqlite:///a.db").check)


# With processes of their own


@pytest.mark.slow
def test_processes_that_start_at_once_agree_on_one_archive(site, new_url):
    script = """
import sys, pathlib, alembic.command
from planward.store.archive.location import Location
from planward.store.archive.plans import Plans
print("ready", flush=True)
while not pathlib.Path("go").exists(): __import__("time").sleep(0.001)
print(Plans(Location(sys.argv[1])).id)
"""
    url = new_url()
    starters = [site.spawn(sys.executable, "-c", script, url) for _ in range(4)]
    until(lambda: all("ready" in one.output() for one in starters))
    site.write("go", "")
    assert [one.wait() for one in starters] == [0] * 4 and len({one.output() for one in starters}) == 1


@pytest.mark.slow
def test_an_archived_plans_undo_that_a_rewind_has_lost_is_neither_overlooked_nor_made_again(
    site, tmp_path, monkeypatch
):
    site.start(tools=TOOLS | {"bank.reverse": {"effect": "write"}}, lease="1s")
    monkeypatch.setenv("PLANWARD_ARCHIVE_URL", url := f"sqlite:///{tmp_path}/archive.db")
    with closing(Archived(site, url)) as store:
        archiving.declare(store.connection)
        plan_id = store.archive(store.run(send("a", idempotency_key="a"), send("b", idempotency_key="b")))
        backup = {key: site.redis.client.dump(key) for key in site.redis.client.scan_iter()}
        store.client.rollback(plan_id, by="olga")
        assert site.ended(plan_id).status == "rolled_back"
        with site.redis.client.pipeline() as rewind:
            rewind.flushdb()
            for key in filter(backup.get, backup):
                rewind.restore(key, 0, backup[key])
            rewind.execute()
        assert site.case().reason == "store_rewound" and not store.is_in_redis(plan_id)
        again = store.client.submit({"steps": [send("a", idempotency_key="a")]})
        assert store.client.wait(again).status == "escalated"  # and not skipped, as if the write stood
        store.client.resolve(site.case(again).escalation_id, "resend", by="olga")
        assert site.ended(again).status == "success" and len(site.bank.asked("send", "a")) == 2
        store.client.rollback(plan_id, by="olga")
        assert site.ended(plan_id).status == "rolled_back" and len(site.bank.asked("reverse")) == 2
        assert store.client.status(store.run(send("a", idempotency_key="a"))).steps["a"].deduplicated
        assert not store.client.status(store.run(send("b", idempotency_key="b"))).steps["b"].deduplicated


@pytest.mark.slow
def test_an_archived_calls_lost_undo_is_told_to_a_repeat_and_erased_with_the_call(site, tmp_path, monkeypatch):
    site.start(tools=TOOLS, lease="1s")
    monkeypatch.setenv("PLANWARD_ARCHIVE_URL", url := f"sqlite:///{tmp_path}/archive.db")
    with closing(Archived(site, url)) as store:
        archiving.declare(store.connection)
        redis = site.redis.client

        def call(ref):
            return store.client.call("bank.send", {"ref": ref, "cents": 5}, key=ref)

        def put_back():
            return [redis.get(key) for key in redis.scan_iter(keys.shared("lost:*"))]

        ids = [store.archive(call(ref).plan_id) for ref in "ab"]
        backup = {key: redis.dump(key) for key in redis.scan_iter()}
        for plan_id in ids:
            store.client.rollback(plan_id, by="olga")
            assert site.ended(plan_id).status == "rolled_back"
        with redis.pipeline() as rewind:
            rewind.flushdb()
            for key in filter(backup.get, backup):
                rewind.restore(key, 0, backup[key])
            rewind.execute()
        assert site.case().reason == "store_rewound" and str(put_back()).count('"id":') >= 2
        before = call("a")
        store.forget_keys(ids[1])
        for plan_id in ids:
            store.client.erase(plan_id, by="olga")
        assert (before.state, before.output, call("a").state) == ("unknown", None, "unknown")
        assert '"id":' not in str(put_back())
        assert len(site.bank.asked("send")) == 2


@pytest.mark.slow
def test_a_worker_whose_archive_is_down_from_the_start_keeps_plans_for_the_next(site, tmp_path):
    site.env["PLANWARD_ARCHIVE_URL"] = f"sqlite:///{tmp_path}/mounted/archive.db"
    site.start(retention="1ms")
    plan_id = site.run(send("a")).plan_id
    until(lambda: "is unavailable" in site.workers[0].output())
    site.workers[0].crash()
    assert site.client.status(plan_id).status == "success"
    (tmp_path / "mounted").mkdir()
    site.add_worker()
    until(lambda: site.connection.tombstone(plan_id))
    assert "bank.send" in site.cli("history", plan_id).stdout
    assert "Give up the archive?" in site.cli("detach-archive", stdin="y\n").stderr


@pytest.mark.slow
def test_the_embedded_archive_costs_a_short_run_nothing_and_is_fed_before_a_plan_expires(site):
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert site.cli("run", site.write("plan.yaml", {"plan_id": "p", "steps": [send("a")]})).returncode == 0
    assert "sqlalchemy" not in site.cli("plans").stderr and not (site.folder / ".planward/archive.db").exists()
    del site.env["PYTHONPROFILEIMPORTTIME"]
    site.configure(retention="1ms")
    site.add_worker()
    with planward.Client(f"unix://{site.folder}/.planward/redis.sock") as plain:
        until(lambda: (site.folder / ".planward/archive.db").exists() and plain._service.tombstone("p"))
    assert "bank.send" in site.cli("history", "p").stdout
