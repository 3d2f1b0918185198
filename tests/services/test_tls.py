import select
import ssl

import pytest

from planward import PlanwardError
from planward.store.redis.connection import Connection
from support.certificates import Certificates
from support.deployment import send
from support.flower import Flower
from support.processes import RedisServer, free_port, until

PASSWORD = "s3cret/@:?#&+%20;é"


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path / "certificates")


@pytest.fixture
def server(tmp_path, certificates):
    server = RedisServer(tmp_path / "redis", password=PASSWORD, certificates=certificates)
    yield server
    server.crash()


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_client_a_worker_and_flower_use_tls_and_show_no_password(site, server, pool):
    server.url += "&prefix=acme:"
    site.start(workers=0, redis=server)
    site.add_worker("--pool", pool, "--concurrency", "2", "--log-level", "debug")
    flower = Flower(site)

    assert site.run(send("a"), send("b"), plan_id="p").status == "success"
    until(lambda: flower.steps() == [("p / a / bank.send", "SUCCESS"), ("p / b / bank.send", "SUCCESS")])
    shown = flower.everything() + "".join(process.output() for process in site.processes)
    assert f"rediss://127.0.0.1:{server.port}/0?prefix=acme:" in shown and "s3cret" not in shown
    assert flower.api("queues/length") == {"active_queues": [{"name": "planward.steps", "messages": 0}]}
    assert {key.partition(":")[0] for key in server.client.scan_iter()} == {"acme"}


def test_each_mistake_is_named(site, server, certificates, tmp_path):
    base, strangers = server.url.partition("?")[0], Certificates(tmp_path / "strangers")
    server.client.config_set("port", plain_port := free_port())
    by_name = server.url.replace("127.0.0.1", "localhost")
    mistakes = {
        f"{base}?{certificates.query(ssl_ca_certs=None)}": "certificate is not trusted",
        f"{base}?{certificates.query(ssl_certfile=None, ssl_keyfile=None)}": "wants a client certificate",
        f"{base}?{strangers.query(ssl_ca_certs=certificates.folder / 'ca.crt')}": "wants a client certificate",
        f"{base}?{certificates.query(ssl_keyfile=strangers.folder / 'client.key')}": "certificate and its key",
        by_name: "not valid for 'localhost'",
        base.replace("rediss", "redis"): "uses TLS",
        server.url.replace(f":{server.port}", f":{plain_port}"): "does not use TLS",
        server.url.replace("s3cret", "s3cret-not"): "did not accept the login",
    }
    for url, reason in mistakes.items():
        with pytest.raises(PlanwardError, match=reason) as error:
            Connection(url, timeout=2).now()
        assert error.value.code == "invalid_config" and "s3cret" not in str(error.value)
    assert Connection(f"{by_name}&ssl_check_hostname=false", timeout=2).now()
    assert Connection(f"{base}?{certificates.query(ssl_ca_certs=None, ssl_cert_reqs='none')}", timeout=2).now()

    site.env["PLANWARD_REDIS_URL"] = by_name
    for command in (["worker"], ["flower", "--port", str(free_port())], ["plans"]):
        refused = site.cli(*command)
        assert refused.returncode == 2 and "not valid for 'localhost'" in refused.stdout + refused.stderr


@pytest.mark.parametrize("is_a_stranger", [False, True])
def test_a_refused_certificate_is_named_when_redis_hangs_up_before_the_first_command(
    server, certificates, tmp_path, monkeypatch, is_a_stranger
):
    def send_too_late(link, data, send=ssl.SSLSocket.sendall):
        hangup = select.poll()
        hangup.register(link, select.POLLRDHUP)
        assert hangup.poll(30_000)
        while True:  # until the connection's reset has come back
            send(link, data)

    query = certificates.query(ssl_certfile=None, ssl_keyfile=None)
    if is_a_stranger:
        query = Certificates(tmp_path / "strangers").query(ssl_ca_certs=certificates.folder / "ca.crt")
    monkeypatch.setattr(ssl.SSLSocket, "sendall", send_too_late)
    with pytest.raises(PlanwardError, match="wants a client certificate") as error:
        Connection(f"{server.url.partition('?')[0]}?{query}", timeout=0).now()
    assert error.value.code == "invalid_config"
