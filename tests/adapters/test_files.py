import errno
import fcntl
import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import planward
from planward.settings import load_config
from planward_adapters.files import Folder
from planward_adapters.files.tree import RECORDS
from support.pages import blocks_of, follow_recipe


class Files:
    def __init__(self, root, **settings):
        self.root = root
        self.tools = {tool.name: tool for tool in Folder(root=root, **settings).tools("f")}

    def __call__(self, name, as_key="k", timeout=20, limit=10**6, **args):
        tool, deadline = self.tools[f"f.{name}"], time.monotonic() + timeout
        ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key=as_key, deadline=deadline)
        return tool.call(tool.input.read(args).for_tool, replace(ctx, max_output_bytes=limit))

    def contents(self):
        paths = (path for path in self.root.rglob("*") if RECORDS not in path.parts)
        return {str(path.relative_to(self.root)): path.read_text() if path.is_file() else None for path in paths}


class Crash(BaseException):
    pass


@pytest.fixture
def files(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a").write_text("old")
    return Files(tmp_path / "root")


CHANGES = pytest.mark.parametrize(
    ("tool", "args", "after"),
    [
        ("write", {"path": "a", "content": "new"}, {"a": "new"}),
        ("write", {"path": "x/y/b", "content": "new"}, {"a": "old", "x": None, "x/y": None, "x/y/b": "new"}),
        ("delete", {"path": "a"}, {}),
    ],
)


def test_the_limit_on_outputs_decides_the_largest_read(files):
    (files.root / "large").write_bytes(b"x" * 800_000)
    assert files("read", path="large", limit=2 * 10**6).size == 800_000
    with pytest.raises(planward.Rejected, match="over 700 bytes"):
        files("read", path="large", limit=1000)


def test_effects(files):
    effects = {name: tool.policy.effect for name, tool in files.tools.items()}
    assert effects == {"f.read": "read", "f.write": "keyed", "f.delete": "keyed", "f.undo": "idempotent"}
    assert list(Files(files.root, read_only=True).tools) == ["f.read"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"root": ""}, "files.f.root"),
        ({"root": "planward.yaml"}, "root: .* is a file"),
        ({"keep_days": 0}, "keep_days"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, settings, complaint):
    (tmp_path / "planward.yaml").write_text(json.dumps({"files": {"f": {"root": "out"} | settings}}))
    with pytest.raises(planward.PlanwardError, match=complaint):
        load_config(tmp_path / "planward.yaml")


def test_a_missing_root_is_not_made(tmp_path):
    with pytest.raises(planward.Unavailable, match="Create or mount"):
        Files(tmp_path / "unmounted")("write", path="a", content="")
    assert not (tmp_path / "unmounted").exists()


def test_a_volume_that_went_away_proves_no_file_absent(files, monkeypatch):
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda path: True)
        files("write", path="b", content="new")
    for tool, args in (("read", {}), ("delete", {}), ("write", {"content": "new"})):
        with pytest.raises(planward.Unavailable, match="no longer mounted"):
            files(tool, "other", path="c", **args)


def test_a_folder_that_vanishes_during_an_undo_does_not_count_as_undone(files, monkeypatch):
    (files.root / "x").mkdir()
    (files.root / "x/b").write_text("old")
    files("delete", path="x/b")
    rename = os.rename
    monkeypatch.setattr(os, "rename", lambda *names, **at: ((files.root / "x").rmdir(), rename(*names, **at)))
    with pytest.raises(planward.Unavailable):
        files("undo", key="k")


def test_text_keeps_every_byte(files):
    text = "\ufeffa\r\nb\rc\n\0é"
    files("write", path="b", content=text)
    assert ((files.root / "b").read_bytes(), files("read", path="b").content) == (text.encode(), text)


def test_reading_and_refusals(files):
    assert files("write", path="b", content="/wA=", encoding="base64").size == 2
    assert files("read", path="b", encoding="base64").content == "/wA="
    (files.root / "large").write_bytes(b"x" * 700_001)
    os.mkfifo(files.root / "pipe")
    for tool, args, expected in [
        ("read", {"path": "b"}, planward.InvalidArgs),
        ("read", {"path": "large"}, planward.Rejected),
        ("read", {"path": "pipe"}, planward.Rejected),
        ("read", {"path": "no/a"}, planward.NotFound),
        ("delete", {"path": "no/a"}, planward.NotFound),
        ("write", {"path": "a", "content": "", "overwrite": False}, planward.Rejected),
        ("write", {"path": "a/b", "content": ""}, planward.Rejected),
        ("write", {"path": f"new/{'n' * 300}", "content": ""}, planward.InvalidArgs),
        ("undo", {"key": "unheard of"}, planward.Rejected),
    ]:
        with pytest.raises(expected):
            files(tool, "other", **args)
    assert sorted(path.name for path in files.root.iterdir()) == [RECORDS, "a", "b", "large", "pipe"]
    assert len(list((files.root / RECORDS).iterdir())) == 1
    assert list(files.tools["f.write"].input.violations({"path": "a", "content": "?", "encoding": "base64"}))


@pytest.mark.parametrize("path", ["../a", "x/../a", "/a", "", "./a", "x//a", "x/", "a\0", f"{RECORDS.upper()}/a"])
def test_a_path_has_one_spelling_under_the_root(files, path):
    assert [violation.location for violation in files.tools["f.delete"].input.violations({"path": path})] == [("path",)]


def test_links_are_not_followed(files, tmp_path):
    (tmp_path / "outside").write_text("private")
    (files.root / "file").symlink_to(tmp_path / "outside")
    (files.root / "folder").symlink_to(tmp_path)
    for path, (tool, args) in itertools.product(
        ("file", "folder/outside"), (("read", {}), ("delete", {}), ("write", {"content": "x"}))
    ):
        with pytest.raises(planward.Rejected, match=r"(?i)link"):
            files(tool, path=path, **args)
    assert (tmp_path / "outside").read_text() == "private"


def test_a_folder_swapped_for_a_link_during_a_write_does_not_lead_out(files, tmp_path, monkeypatch):
    (files.root / "x").mkdir()
    (tmp_path / "outside").mkdir()

    def swap(*_, **__):
        (files.root / "x").rename(files.root / "moved")
        (files.root / "x").symlink_to(tmp_path / "outside")

    monkeypatch.setattr(os, "utime", swap)
    files("write", path="x/b", content="new")
    assert (files.root / "moved/b").read_text() == "new" and not list((tmp_path / "outside").iterdir())


@CHANGES
def test_a_crash_at_any_sync_is_mended_by_a_retry(tmp_path, monkeypatch, tool, args, after):
    def survives(point, *words, **fields):
        syncs = itertools.count()

        def sync(_):
            if next(syncs) == point:
                raise Crash

        monkeypatch.setattr(os, "fsync", sync)
        try:
            files(*words, **fields)
        except Crash:
            monkeypatch.setattr(os, "fsync", lambda _: None)
            return False
        return True

    for point in itertools.count():
        (root := tmp_path / str(point)).mkdir()
        (root / "a").write_text("old")
        files = Files(root)
        whole = survives(point, tool, **args)
        assert files.contents() in ({"a": "old"}, after)
        monkeypatch.setattr(os, "fsync", lambda _: None)
        files(tool, **args)
        assert files.contents() == after
        survives(point, "undo", key="k")
        monkeypatch.setattr(os, "fsync", lambda _: None)
        files("undo", key="k")
        files(tool, **args)  # a straggler
        assert {path: text for path, text in files.contents().items() if text} == {"a": "old"}
        if whole:
            break
    assert point > 4


@CHANGES
def test_neither_a_retry_nor_an_undo_clobbers_a_later_change(files, tool, args, after):
    first = files(tool, **args)
    (files.root / args["path"]).write_text("theirs")
    assert files(tool, **args) == first
    with pytest.raises(planward.Rejected, match="changed since"):
        files("undo", key="k")
    assert files.contents() == after | {args["path"]: "theirs"}


def test_changes_are_undone_latest_first_down_to_the_mode_and_the_folders(files):
    (files.root / "a").chmod(0o640)
    before = (files.root / "a").stat()
    files("write", "1", path="a", content="same")
    assert (files.root / "a").stat().st_mode == before.st_mode
    files("write", "2", path="a", content="same")
    with pytest.raises(planward.Rejected, match="changed since"):
        files("undo", key="1")
    files("delete", "3", path="a")
    files("write", "4", path="x/y/b", content="")
    for key in "4321":
        files("undo", key=key)
    after = (files.root / "a").stat()
    assert files.contents() == {"a": "old"} and (after.st_mode, after.st_mtime) == (before.st_mode, before.st_mtime)


def test_a_full_disk_is_no_effect_only_before_the_rename(files, monkeypatch):
    def full_once(text):
        def sync(_):
            if files.contents() == {"a": text}:
                raise OSError(errno.ENOSPC, "No space")

        monkeypatch.setattr(os, "fsync", sync)

    for text, expected in (("old", planward.Unavailable), ("new", OSError)):
        full_once(text)
        with pytest.raises(expected):
            files("write", path="a", content="new")
        assert files.contents() == {"a": text}


def test_changes_take_turns(files):
    with ThreadPoolExecutor(4) as threads:
        racers = [threads.submit(files, "write", key, path="b", content=key, overwrite=False) for key in "1234"]
    assert [key for key, racer in zip("1234", racers, strict=True) if not racer.exception()] == [files.contents()["b"]]
    lock = os.open(files.root / RECORDS, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with pytest.raises(planward.Unavailable, match="busy"):
        files("delete", path="a", timeout=0.05)
    os.close(lock)


def test_old_records_are_dropped(files):
    files("write", "stale", path="a", content="1")
    [stale] = (files.root / RECORDS).iterdir()
    files("write", "recent", path="b", content="2")
    os.utime(stale, (0, 0))
    Files(files.root)("write", path="c", content="3")
    assert not stale.exists() and files("undo", key="recent").path == "b"


@pytest.mark.slow
def test_a_worker_that_dies_after_a_write_still_rolls_back_to_the_original(site, files):
    site.write("die.py", DIE_AFTER_THE_FIRST_CALL)
    client = site.start(workers=2, files={"f": {"root": "root"}}, modules=["die.py"])
    plan = site.run(
        {"step_id": "w", "tool": "f.write", "args": {"path": "a", "content": "new"}},
        {"step_id": "b", "tool": "f.write", "args": {"path": "b", "content": "ours"}},
    )
    assert (plan.status, plan.steps["w"].attempts, files.contents()) == ("success", 2, {"a": "new", "b": "ours"})
    (files.root / "b").write_text("theirs")
    client.rollback(plan.plan_id, by="anna")
    case = site.case(plan.plan_id)
    assert case.reason == "undo_failed"
    client.resolve(case.escalation_id, "skip", by="anna")
    receipt = site.ended(plan.plan_id).receipt
    assert (list(receipt.undone), list(receipt.applied)) == (["w"], ["b"])
    assert files.contents() == {"a": "old", "b": "theirs"}


DIE_AFTER_THE_FIRST_CALL = """
import os
from planward.fault_points import listeners

def die(point, job):
    if point == "after_call" and not os.path.exists("died"):
        os.mkdir("died")
        os._exit(1)

listeners.append(die)
"""


@pytest.mark.slow
def test_the_page_works_as_written(site):
    printed = follow_recipe(site, *blocks_of("reference/files.md", "yaml")[:2], *blocks_of("reference/files.md", "sh"))
    assert "Prices for May\n" in printed
    assert Files(site.folder / "public").contents() == {"prices.txt": "Prices for April\n", "draft.txt": "Soon\n"}
