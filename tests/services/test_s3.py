"""Files in a real S3 server."""

import os

import pytest

import planward
from planward.blobs import stores
from support import file_tools
from support.file_tools import sending
from support.processes import until
from support.seaweed import running_s3

pytestmark = pytest.mark.services


def test_files_pass_through_a_bucket_and_its_outage_puts_no_write_in_doubt(site, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
        del site.env[name]
    with running_s3(tmp_path / "s3") as (server, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        site.env |= variables
        site.start(modules=[file_tools.__file__])
        site.await_workers()
        large, kept = site.client.upload(os.urandom(20_000_000), name="a.bin"), site.client.upload(b"", name="empty")
        plan = site.run({"step_id": "make", "tool": "doc.make"}, sending(large, "${steps.make.output.file}"))
        made = planward.File(**plan.steps["make"].output["file"])
        assert plan.steps["send"].output == {"digests": [large.digest, made.digest]}
        site.client.download(plan.plan_id, made.digest, tmp_path / "made")
        assert (tmp_path / "made").read_bytes() == b"x"

        bucket = stores.locate(None)
        assert len(list(bucket.list())) == 3
        site.client.erase(plan.plan_id, by="ida")
        until(lambda: [copy.key.split("/")[1] for copy in bucket.list()] == [kept.digest[7:]])
        assert site.run(sending(large)).steps["send"].error.kind == "rejected"
        assert site.run(sending(kept)).status == "success"

        server.crash()
        plan_id = site.submit(sending(kept))
        assert until(lambda: site.client.events(plan_id))[0].outcome == "unavailable"
