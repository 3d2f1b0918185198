"""The Procfile as a platform runs it: its own port and URLs, and a Redis whose certificate nobody vouches for."""

import shutil
import signal
from contextlib import closing, suppress

import httpx2
import psycopg

from support.certificates import Certificates
from support.postgres import running_postgres
from support.processes import BIN, RedisServer, free_port, until


def test_web_and_worker_use_the_platforms_port_redis_and_postgres(site, pytestconfig):
    shutil.copy(pytestconfig.rootpath / "Procfile", site.folder)
    certificates, port = Certificates(site.folder / "tls"), free_port()
    site.redis = RedisServer(site.folder / "redis", password="p@ss/word", certificates=certificates)
    site.redis.client.config_set("tls-auth-clients", "no")
    site.configure(principals={"ops": {"token": "${env.OPS_TOKEN}", "allow": ["*"]}})
    token = "an-operators-token-of-ample-length"
    web = httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {token}"})

    def is_ready():
        with suppress(httpx2.TransportError):
            return web.get("/readyz").is_success
        return False

    with running_postgres() as postgres, closing(web), psycopg.connect(postgres.url, autocommit=True) as archive:
        platform = {
            "PORT": str(port),
            "REDIS_URL": site.redis.url.partition("?")[0],
            "DATABASE_URL": postgres.url.replace("postgresql:", "postgres:"),
            "PATH": f"{BIN}:{site.env['PATH']}",
        }
        ours = {
            "PLANWARD_REDIS_URL": "env:REDIS_URL?ssl_cert_reqs=none",
            "PLANWARD_ARCHIVE_URL": "env:DATABASE_URL",
            "PLANWARD_CONFIG": "planward.yaml",
            "PLANWARD_SERVE_ADDRESS": "127.0.0.1",
            "OPS_TOKEN": token,
        }
        honcho = site.spawn(BIN / "honcho", "start", "web", "worker", env=platform | ours)

        def archived():
            with suppress(psycopg.errors.UndefinedTable):
                return archive.execute("SELECT plan_id FROM planward_plans").fetchall()

        try:
            until(is_ready, timeout=60)
            plan = {"plan_id": "hosted", "steps": [{"tool": "bank.send", "args": {"ref": "a", "cents": 1}}]}
            web.post("/v1/plans", json=plan).raise_for_status()
            until(lambda: web.get("/v1/plans/hosted").json()["status"] == "success")
            assert until(archived) == [(b"hosted",)]
        finally:
            honcho.send_signal(signal.SIGTERM)
            honcho.wait(60)
    assert "p%40ss" not in honcho.output()
    assert not (site.folder / ".planward").exists()
