"""Files as values, on one worker and one server: who may use one, and how long it lasts."""

import asyncio
import html
import json
import re
import time
from contextlib import suppress
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

import planward
from planward.blobs.stores import Folder
from planward.client.local_files import written
from planward.contracts.values import encode
from planward.machine import events as e
from planward.machine.effects import rewinds
from planward.settings import load_config
from planward.store.journal import Journal
from planward.store.redis import file_uses, keys, workers
from planward.store.redis.connection import Batch
from planward.worker.maintenance.file_sweeper import FileSweeper, Sweep
from support import file_tools
from support.bank import Bank
from support.console import console_of
from support.deployment import Deployment
from support.file_tools import sending
from support.processes import until
from support.web import PRINCIPALS, TOKENS, Server, client_of

pytestmark = pytest.mark.slow

DAY = 86400
MAKE = {"step_id": "make", "tool": "doc.make"}
WAIT = {"step_id": "wait", "wait_for": "go"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("files"), Bank())
    logo = planward.ToolContext(plan_id="", step_id="", attempt=1, idempotency_key="").save(b"logo", "logo.png")
    site.write("yearly.yaml", {"steps": [sending(logo)]})
    try:
        site.start(
            modules=[file_tools.__file__],
            principals=PRINCIPALS | {"sam": PRINCIPALS["sam"] | {"tenants": ["acme", "zeta"]}},
            limits={"blob_size": "2MB"},
            schedules={"yearly": {"cron": "0 0 29 2 *", "plan": "yearly.yaml", "principal": "billing"}},
        )
        server = Server(site)
        site.await_workers()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PLANWARD_BLOB_URL", site.env["PLANWARD_BLOB_URL"])
            with planward.Client(server.url, TOKENS["billing"]) as billing:
                yield SimpleNamespace(site=site, server=server, billing=billing, root=site.folder / "blobs")
    finally:
        site.close()
        site.bank.close()


def run(client, *steps, **fields):
    return client.wait(client.submit({"steps": list(steps), **fields}))


def copies(home, file):
    return list(home.root.glob(f"*/{file.digest[7:]}/*"))


def sweep(home, *days, store=None):
    """As if that many days from now."""
    for later in days:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(home.site.connection, "now", lambda later=later: time.time() + later * DAY)
            Sweep(home.site.connection, store or Folder(home.root)).run()


def test_files_pass_between_a_client_and_steps(home, tmp_path):
    (path := tmp_path / "ré sumé.pdf").write_bytes(bytes(range(256)) * 4000)
    file = home.billing.upload(path)
    assert (file.name, file.type, file.size) == ("ré sumé.pdf", "application/pdf", 1_024_000)
    plan = run(home.billing, MAKE, sending("${inputs.cv}", "${steps.make.output.file}"), inputs={"cv": dict(file)})
    assert plan.steps["send"].output == {"digests": [file.digest, plan.steps["make"].output["file"]["digest"]]}

    async def again(url):
        async with planward.AsyncClient(url, TOKENS["billing"]) as client:
            await client.download(plan.plan_id, file.digest, tmp_path / "copy")
            return await client.upload(tmp_path / "copy", name=file.name)

    assert [asyncio.run(again(url)) for url in (home.server.url, home.site.redis.url)] == [file, file]
    home.billing.download(plan.plan_id, file.digest, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == path.read_bytes()


def test_the_commands_upload_and_download(home, monkeypatch):
    monkeypatch.setitem(home.site.env, "PLANWARD_TOKEN", TOKENS["billing"])
    file = json.loads(home.site.cli("upload", "-", "--name", "a.csv", stdin="1,2").stdout)
    home.site.cli("download", run(home.billing, sending(file)).plan_id, file["digest"], "out.csv")
    assert (home.site.folder / "out.csv").read_text() == "1,2"


def test_the_same_file_twice_is_one_call(home):
    first, second = (
        home.billing.call("doc.send", sending(home.billing.upload(b"twice", name="t"))["args"], scope="s", key="k")
        for _ in range(2)
    )
    assert first.plan_id == second.plan_id
    assert len(home.billing.events(first.plan_id)) == 1


def test_a_download_that_breaks_off_never_shows_a_part_and_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(b"old")
    path.chmod(0o600)
    with suppress(ConnectionError), written(path) as target:
        target.write(b"ne")
        target.flush()
        assert path.read_bytes() == b"old"  # which is what a kill would leave
        raise ConnectionError
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]
    with written(path) as target:
        target.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_bad_upload_is_refused_and_leaves_nothing(home):
    with pytest.raises(planward.PlanwardError, match=r"limits\.blob_size"):
        home.billing.upload(iter([b"x" * 1_000_000] * 3), name="big")
    assert not list((home.root / "drafts").iterdir())
    with pytest.raises(planward.PlanwardError, match="may not name a tenant"):
        home.billing.upload(b"x", name="x", tenant="acme")
    with pytest.raises(planward.PlanwardError, match="token is none of theirs"):
        home.site.client.upload(b"x", name="x")
    assert home.server.as_("audrey").post("/v1/files?name=x", content=b"x").status_code == 403


def test_a_handle_gives_nothing_to_another_principal_or_tenant(home):
    with client_of(home.site, "sam") as sam, client_of(home.site, "shop") as shop:
        file = sam.upload(b"acme's", name="a", tenant="acme")
        unknown = file.model_copy(update={"digest": "sha256:" + "0" * 64})
        plans = [run(sam, sending(file), tenant="zeta"), run(shop, sending(file)), run(shop, sending(unknown))]
        assert len({(plan.steps["send"].error.kind, plan.steps["send"].error.message) for plan in plans}) == 1
        own = run(sam, sending(file), tenant="acme")
        assert own.status == "success"
    for plan in (plans[1], own):
        assert home.server.as_("shop").get(f"/v1/plans/{plan.plan_id}/files/{file.digest}").status_code == 404
    assert home.server.as_("audrey").get(f"/v1/plans/{own.plan_id}/files/{file.digest}").content == b"acme's"


def test_a_damaged_file_stops_a_write_before_it_is_sent(home):
    file = home.billing.upload(b"sound", name="d")
    copies(home, file)[0].write_bytes(b"s0und")
    error = run(home.billing, sending(file)).steps["send"].error
    assert (error.kind, "do not match its digest" in error.message) == ("rejected", True)
    assert run(home.billing, sending(home.billing.upload(b"sound", name="d"))).status == "success"


def test_the_console_offers_attachments_but_not_sensitive_ones(home):
    page, scan = (
        home.billing.upload(text, name=name) for text, name in ((b"<b>", '<i>"\u202e.html'), (b"id", "s.html"))
    )
    step = sending(page, requires_approval=True)
    step["args"]["scan"] = "${inputs.passport}"
    plan_id = run(home.billing, step, inputs={"passport": dict(scan)}).plan_id
    with console_of(home.site) as console:
        rita = console("rita")
        for path in (f"/plans/{plan_id}", f"/cases/{home.site.case(plan_id).escalation_id}"):
            text = rita.get(path).text
            [link] = set(re.findall(r'href="([^"]*/files/[^"]*)"', text))
            assert "<i>" not in text
            reply = rita.get(html.unescape(link))
            assert (reply.content, reply.headers["content-type"]) == (b"<b>", "application/octet-stream")
            assert reply.headers["content-disposition"].startswith('attachment; filename="_i___.html";')
        assert rita.get(f"/plans/{plan_id}/files/{scan.digest}").status_code == 404
    assert home.server.as_("billing").get(f"/v1/plans/{plan_id}/files/{scan.digest}").content == b"id"


def test_a_file_is_erased_with_the_last_plan_of_its_owner_that_names_it(home):
    shared, single, unused, logo = (home.billing.upload(text, name="f") for text in (b"both", b"one", b"no", b"logo"))
    first, second = run(home.billing, sending(shared, single, logo)), run(home.billing, sending(shared))
    with client_of(home.site, "shop") as shop:
        run(shop, {"sleep": "1ms"}, inputs={"named": dict(single)})
        home.site.client.erase(run(shop, {"sleep": "1ms"}, inputs={"named": dict(unused)}).plan_id, by="ida")
    home.site.client.erase(first.plan_id, by="ida")
    until(lambda: not copies(home, single))
    assert copies(home, shared)
    home.site.client.erase(second.plan_id, by="ida")
    until(lambda: not copies(home, shared))
    assert copies(home, unused)
    assert copies(home, logo)  # the schedule names it


def test_a_file_that_a_failed_call_has_saved_is_erased_with_its_plan(home):
    plan = run(home.billing, {"tool": "doc.lose", "step_id": "lose"})
    [copy] = [path for path in home.root.glob("*/*/*") if path.read_bytes() == b"never returned"]
    home.site.client.erase(plan.plan_id, by="ida")
    until(lambda: not copy.exists())


def test_only_files_that_nothing_needs_expire(home):
    unused, awaited = (home.billing.upload(text, name="f") for text in (b"unused", b"awaited"))
    plan_id = home.billing.submit({"steps": [WAIT, sending(awaited)]})
    (foreign := home.root / "notes.txt").write_text("not Planward's")
    sweep(home, 1, 6)
    assert copies(home, unused)
    sweep(home, 8, 400)
    assert not copies(home, unused)
    assert foreign.exists()
    home.billing.signal(plan_id, "go")
    assert home.billing.wait(plan_id).status == "success"


@pytest.mark.parametrize("left", [{}, {"records": ("r",)}, {"call": {"status": "success"}}, {"last_entry": "e"}])
def test_a_file_outlives_its_plan_for_an_adoption_a_repeat_or_a_rollback(home, left):
    file, connection = home.billing.upload(f"after {left}".encode(), name="f"), home.site.connection
    plan_id = run(home.billing, sending(file)).plan_id
    keeper = home.billing.submit({"steps": [WAIT], "inputs": {"file": dict(file)}})  # until the tombstone is rewritten
    home.site.client.erase(plan_id, by="ida")
    expired = replace(connection.tombstone(plan_id), **{"erased_by": None, "records": ()} | left)
    connection.execute_batch(Batch(writes=[("SET", keys.tombstone(plan_id), encode(asdict(expired)))]))
    connection.execute_batch(Batch(writes=[("ZREM", keys.FILE_USES, f"{file.digest} {keeper}")]))
    sweep(home, 8, 10)
    assert bool(copies(home, file)) == bool(left)


def test_a_sweep_spares_a_copy_that_is_saved_while_it_runs(home):
    file = home.billing.upload(b"raced", name="f")

    class Raced(Folder):
        def delete(self, key):
            if file.digest[7:] in key:
                home.billing.upload(b"raced", name="f")
            super().delete(key)

    [old] = copies(home, file)
    sweep(home, 8, 10, store=Raced(home.root))
    assert not old.exists()
    assert run(home.billing, sending(file)).status == "success"


def test_nothing_is_deleted_until_a_rewind_has_been_dealt_with(home, monkeypatch):
    file, site = home.billing.upload(b"rewound", name="f"), home.site
    plan_id = run(home.billing, sending(file)).plan_id
    case = site.client._service.recover(by="ida")
    site.client.erase(plan_id, by="ida")
    monkeypatch.setattr(workers, "lead", lambda *_: True)
    FileSweeper(
        site.connection, load_config(site.folder / "planward.yaml", secrets=False), "w", Folder(home.root)
    ).sweep()
    assert copies(home, file)
    site.client.resolve(case.escalation_id, "dismiss", by="ida")
    until(lambda: not copies(home, file))


def test_a_file_lasts_as_long_as_a_record_that_was_put_back_for_a_lost_plan(home):
    file, journal = home.billing.upload(b"put back", name="f"), Journal(home.site.connection)
    intent = e.Intent("token", "doc.make", "args", 1, effect="write", claims=(e.Claim("record:lost", "args", ()),))
    write = rewinds.SentWrite("lost", "billing", None, "", "n", "make", intent, 1, 1, (), {}, "success", dict(file))
    journal.decide_shared(lambda tx: rewinds.put_back(tx, write))
    sweep(home, 8, 10)
    assert copies(home, file)
    journal.decide_shared(lambda tx: rewinds.put_back(tx, replace(write, outcome="rejected")))
    sweep(home, 8, 10)
    assert not copies(home, file)


def test_a_plan_keeps_the_file_of_a_write_that_it_inherits_and_is_erased_with_it(home):
    issue, send = {"step_id": "issue", "tool": "doc.issue"}, sending("${steps.issue.output.file}")
    old = home.billing.submit({"steps": [issue, WAIT]})
    file = planward.File(**until(lambda: home.billing.status(old).steps["issue"].output)["file"])
    new = home.billing.submit({"steps": [issue, WAIT | {"needs": ["issue"]}, send], "continues": old})
    until(lambda: home.billing.status(new).steps["issue"].output)
    assert set(file_uses.plans_naming(home.site.connection, file.digest)) == {old, new}
    sweep(home, 8, 400)
    home.billing.signal(new, "go")
    assert home.billing.wait(new).steps["send"].output == {"digests": [file.digest]}
    home.site.client.erase(new, by="ida")
    until(lambda: not copies(home, file))


def test_doctor_warns_of_workers_with_different_stores(home, tmp_path):
    assert "blob store" not in home.site.cli("doctor").stdout
    home.site.add_worker(env={"PLANWARD_BLOB_URL": str(tmp_path)})
    home.site.await_workers(2)
    found = home.site.cli("doctor").stdout
    home.site.workers[-1].crash()
    assert "do not share one blob store" in found
