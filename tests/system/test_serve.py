"""`planward serve` as a process."""

import re

from support.deployment import send
from support.web import Server


def test_it_makes_a_token_binds_loopback_and_outlives_redis(site):
    site.start(workers=0)
    server = Server(site)
    [token] = re.findall(r"/sign-in\?token=(\S+)", server.process.output())
    with server.as_() as http:
        assert http.get("/v1/plans").status_code == 401
        assert f"Console  http://127.0.0.1:{server.port}/" in server.process.output()
        http.headers["Authorization"] = f"Bearer {token}"
        plan = {"plan_id": "p", "steps": [send("s")]}
        assert http.post("/v1/plans", json=plan).status_code == 202
        assert "planward_store_up 1.0" in http.get("/metrics").text

        site.redis.crash()
        away = http.get("/readyz")
        assert (away.status_code, away.json()["code"], away.headers["Retry-After"]) == (503, "store_unavailable", "5")
        assert str(site.redis.port) not in away.text
        assert http.get("/healthz").status_code == 200
        site.redis.start()
        assert http.get("/readyz").status_code == 200
        assert http.post("/v1/plans", json=plan).status_code == 200
