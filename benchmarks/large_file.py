"""How much memory a large file adds to the worker that saves and reads it, and to the server that passes it on.

    .venv/bin/python benchmarks/large_file.py folder
    .venv/bin/python benchmarks/large_file.py bucket

Each prints one line of JSON, and exits 1 if either process has grown by 50 MB. `bucket` needs SeaweedFS's `weed`.
"""

import re
import sys
import time
from pathlib import Path

from scenarios import main

import planward
from support import file_tools
from support.seaweed import running_s3
from support.web import PRINCIPALS, TOKENS, Server


def folder(site, options):
    site.start(
        modules=[file_tools.__file__],
        principals=PRINCIPALS,
        tools={name: {"timeout": "5m"} for name in ("doc.make", "doc.send")},
    )
    server = Server(site)
    site.await_workers()
    processes = {"worker": site.workers[0], "server": server.process}
    with planward.Client(server.url, TOKENS["billing"]) as client:
        _round_trip(client, site.folder / "copy", 1)
        before, began = {name: _megabytes(process, "VmRSS") for name, process in processes.items()}, time.monotonic()
        _round_trip(client, site.folder / "copy", options.megabytes)
    added = {f"{name}_added_mb": round(_megabytes(one, "VmHWM") - before[name], 1) for name, one in processes.items()}
    return added | {"seconds": round(time.monotonic() - began, 1)}, max(added.values()) >= 50


def bucket(site, options):
    with running_s3(site.folder / "s3") as (_, variables):
        site.env = {name: value for name, value in site.env.items() if not name.startswith("AWS_")} | variables
        return folder(site, options)


def _round_trip(client, path, megabytes):
    make = {"step_id": "make", "tool": "doc.make", "args": {"text": "x" * 100_000, "times": 10 * megabytes}}
    plan = client.wait(client.submit({"steps": [make, file_tools.sending("${steps.make.output.file}")]}), 600)
    assert plan.status == "success", plan.error
    [digest] = plan.steps["send"].output["digests"]
    client.download(plan.plan_id, digest, path)
    assert client.upload(path).digest == digest


def _megabytes(process, figure):
    return int(re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


if __name__ == "__main__":
    sys.exit(main(__doc__, [folder, bucket], megabytes=500))
