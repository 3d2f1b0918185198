"""A real S3 server on loopback: SeaweedFS."""

import json
import urllib.request
from contextlib import contextmanager, suppress

from support.processes import Process, free_port, required_program, until

_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def running_s3(folder):
    """Gives its process, and the variables that lead to it. They have a key, so no other source of one is asked."""
    ports, key = {flag: free_port() for flag in _PORTS}, {"accessKey": "tests", "secretKey": "secret-for-tests"}
    folder.mkdir()
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "t", "credentials": [key], "actions": ["Admin"]}]})
    )
    command = [required_program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1000", "-master.raftHashicorp", "-volume.max=20"]
    command += ["-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    process = Process([*command, *(f"{f}={port}" for f, port in ports.items())], folder / "log", cwd=folder, env={})
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def has_a_bucket():
        assert process.poll() is None, process.output()
        with suppress(OSError):
            opener.open(f"{endpoint}/healthz", timeout=5).close()
            bucket = f"http://127.0.0.1:{ports['-filer.port']}/buckets/files/"
            opener.open(urllib.request.Request(bucket, method="POST"), timeout=5).close()
            return True

    try:
        until(has_a_bucket, 60)
        yield (
            process,
            {
                "PLANWARD_BLOB_URL": "s3://files/planward",
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ALLOW_HTTP": "true",
                "AWS_ACCESS_KEY_ID": key["accessKey"],
                "AWS_SECRET_ACCESS_KEY": key["secretKey"],
                "NO_PROXY": "127.0.0.1",
            },
        )
    finally:
        process.crash()
