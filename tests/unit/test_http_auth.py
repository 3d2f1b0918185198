import ssl
import subprocess
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from planward import ToolContext, Unavailable
from planward_adapters.http import Service
from support import scripted
from support.processes import required_program
from support.scripted import drop, reply, scripted_server, stall

server, connect, declare = scripted.server, scripted.connect, scripted.declare

PASSWORD = 'pass/"wörd" 1'


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


def token(number, **fields):
    return reply(body={"access_token": f"access-token-{number}", **fields})


@pytest.fixture
def issuer():
    with scripted_server() as issuer:
        yield issuer


@pytest.fixture
def with_oauth(declare, issuer):
    def with_oauth(*grants, errors=None, **settings):
        issuer.script += grants
        client = {"token_url": f"{issuer.url}/token", "client_id": "me", "client_secret": PASSWORD, **settings}
        return declare(errors=errors, service={"auth": {"oauth2": client}, "headers": {"X-Own": "1"}})

    return with_oauth


def tokens_sent(server):
    return [int(seen.headers["Authorization"].removeprefix("Bearer access-token-")) for seen in server.seen]


def test_basic_and_bearer(declare, server):
    declare(service={"auth": {"basic": {"username": "ida", "password": f"{PASSWORD}\n"}}})()
    declare(service={"base_url": server.url.replace("//", "//ida:p%40ss@")})()
    declare(service={"auth": {"bearer": "t\n"}})()
    sent = [seen.headers["Authorization"] for seen in server.seen]
    assert sent == [basic(f"ida:{PASSWORD}"), basic("ida:p@ss"), "Bearer t"]


def test_a_reply_that_echoes_a_credential_can_meet_its_output_schema(declare):
    call = declare(service={"auth": {"bearer": "a-long-token"}}, output={"properties": {"token": {"type": "string"}}})
    outcome = call(reply(body={"id": 1, "token": "a-long-token", "a-long-token": True}))
    assert (outcome.kind, outcome.output) == ("success", {"id": 1, "token": "[redacted]", "[redacted]": True})


def test_an_echoed_password_is_hidden(declare):
    auth = {"basic": {"username": "ida", "password": PASSWORD}}
    call, echo = declare(service={"auth": auth}), {"password": PASSWORD, "header": basic(f"ida:{PASSWORD}")}
    assert call(reply(body=[echo])).output == [{"password": "[redacted]", "header": "Basic [redacted]"}]
    assert call(reply(500, echo)).message.endswith('{"password": "[redacted]", "header": "Basic [redacted]"}')
    assert "rd" not in repr(Service(base_url="http://127.0.0.1:1", auth=auth, tools={"t": {"request": "GET /"}}).auth)


def test_a_token_is_shared_until_it_expires(with_oauth, server, issuer):
    call = with_oauth(token(1, expires_in=0), token(2, expires_in="3600"), scope="a b")
    call()
    with ThreadPoolExecutor(4) as threads:
        assert {outcome.kind for outcome in threads.map(lambda _: call(), range(4))} == {"success"}
    assert tokens_sent(server) == [1, 2, 2, 2, 2]
    assert [(seen.body, seen.headers["Authorization"], seen.headers["X-Own"]) for seen in issuer.seen] == [
        (b"grant_type=client_credentials&scope=a+b", basic("me:pass%2F%22w%C3%B6rd%22+1"), None)
    ] * 2


def test_client_credentials_can_go_in_the_body(with_oauth, issuer):
    with_oauth(token(1), credentials_in="body", client_secret="s", params={"audience": "x"})()
    [seen] = issuer.seen
    assert seen.body == b"audience=x&grant_type=client_credentials&client_id=me&client_secret=s"
    assert "Authorization" not in seen.headers


def test_a_401_renews_the_token_once_and_neither_token_is_shown(with_oauth, server):
    call = with_oauth(*map(token, (1, 2, 3)))
    assert call(reply(401), reply(body=["access-token-1", "access-token-2"]), n=1).output == ["[redacted]"] * 2
    refused = call(reply(401), reply(401, b"bad access-token-3"), n=1)
    assert (refused.kind, refused.message) == ("unauthorized", "POST /a answered 401 bad [redacted]")
    assert (tokens_sent(server), {seen.body for seen in server.seen}) == ([1, 2, 2, 3], {b'{"n":1}'})


def test_a_401_that_may_have_had_an_effect_is_not_sent_again(with_oauth, server):
    call = with_oauth(token(1), token(2), errors=[{"when": "${status} == 401", "kind": "unknown"}])
    assert [call(reply(401)).kind, call().kind, tokens_sent(server)] == ["error", "success", [1, 2]]


@pytest.mark.parametrize(
    ("grant", "kind"),
    [
        (reply(401, {"error": "invalid_client", "sent": PASSWORD}), "unauthorized"),
        (reply(404), "unavailable"),
        (reply(500, {"access_token": "access-token-1"}), "unavailable"),
        (reply(307, Location="/elsewhere"), "unavailable"),
        (reply(body={"access_token": "access-token-1\r\nA: b"}), "unavailable"),
        (reply(body=b"access_token=access-token-1"), "unavailable"),
        (drop, "unavailable"),
        (stall, "unavailable"),
    ],
)
def test_a_failed_token_fetch_had_no_effect(with_oauth, server, grant, kind):
    outcome = with_oauth(grant)(timeout=0.5 if grant is stall else 30)
    assert (outcome.kind, server.seen) == (kind, [])
    assert "access-token" not in outcome.message and "pass" not in outcome.message


def test_a_private_authority_and_a_client_certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    make = (
        f"{required_program('openssl')} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -passout pass:opensesame"
    )
    for name in ("server", "client"):
        words = f"{make} -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(words.split(), cwd=tmp_path, check=True, capture_output=True)
    demanding = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.pem")
    demanding.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key", "opensesame")
    demanding.verify_mode = ssl.CERT_REQUIRED

    def call(**tls):
        settings = {"base_url": server.url, "tls": tls, "tools": {"t": {"request": "POST /a"}}}
        [tool] = Service.model_validate(settings, context={"folder": tmp_path}).tools("s")
        return tool.call({}, ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k"))

    identity = {"cert": "client.pem", "key": "client.key", "key_password": "opensesame"}
    with scripted_server(demanding) as server:
        assert call(ca="server.pem", **identity) == {}
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            call(**identity)
        with pytest.raises(Exception, match="POST /a"):
            call(ca="server.pem")
        with pytest.raises(ValueError, match="key_password"):
            call(cert="client.pem", key="client.key")
        assert len(server.seen) == 1
