"""Single sign-on against a scripted provider, and the limit on wrong tokens. Each `serve()` is a server of its own."""

import json
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from planward import PlanwardError
from planward.settings import load_config
from planward.web import oidc, throttle
from planward.web.authentication import Authenticator
from planward.web.console import sign_in_oidc
from support.console import console_of, csrf_of, post, words
from support.deployment import send
from support.identity_provider import SECRET, IdentityProvider, new_key
from support.web import PRINCIPALS, TOKENS, bearer

DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture
def provider():
    with IdentityProvider() as provider:
        provider.claims = {"sub": "42", "preferred_username": "rita", "groups": ["finance", "chess"]}
        yield provider


@pytest.fixture
def serve(api, tmp_path):
    def start(**config):
        (tmp_path / "planward.yaml").write_text(json.dumps(config))
        return stack.enter_context(console_of(SimpleNamespace(folder=tmp_path, redis=api.site.redis)))

    with ExitStack() as stack:
        yield start
    for key in api.site.redis.client.keys("planward:failed-sign-ins:*"):
        api.site.redis.client.delete(key)


def callback(browser, provider, then="/"):
    return provider.authorize(browser.get("/sign-in/oidc", params={"next": then}).headers["location"])


def signed_in(console, provider):
    browser = console()
    assert browser.get(callback(browser, provider)).status_code == 303
    return browser


def refusal(console, provider, status):
    browser = console()
    said = words(browser.get(callback(browser, provider)), status)
    assert browser.get("/").status_code == 303
    return said


def test_one_server_finishes_what_another_began_and_the_decision_bears_the_subject(api, serve, provider, empty_inbox):
    plan_id = api.submit("billing", send(api.unique("ref"), "bank.send_keyed"), until_it_is="escalated")
    case = f"/cases/{api.service.escalations(plan_id)[0].escalation_id}"
    first, second = (serve(oidc=provider.setting(), principals=None) for _ in range(2))
    began = first()
    back = callback(began, provider, f"{case}?tool=a%2Fb")
    rita = second(cookies=dict(began.cookies))
    entered = rita.get(back)
    assert entered.headers["location"] == f"{case}?tool=a%2Fb"
    assert began.get("/").status_code == 303  # the cookie from before is worth nothing

    rita = first(cookies=dict(entered.cookies))
    assert "rita oidc:42 · reviewer" in words(rita.get("/"))
    assert rita.get(back).status_code == 303  # as after pressing Back
    assert post(rita, case, action="approve").status_code == 303
    assert "oidc:42" in words(rita.get(case), 200)
    assert post(rita, "/tools/hold", pattern="*").status_code == 403
    cookies = dict(entered.cookies)
    post(rita, "/sign-out")
    assert second(cookies=cookies).get("/").status_code == 303


def test_with_no_principals_nothing_is_open_and_no_token_is_made(serve, provider):
    console = serve(oidc=provider.setting())
    assert console.made_token is None and 'name="token"' not in console().get("/sign-in").text
    assert console().get("/plans").status_code == 303
    for client in (console(), console(headers={"Authorization": "Bearer any"}), signed_in(console, provider)):
        assert [client.get(path).status_code for path in ("/v1/plans", "/metrics")] == [401, 401]


def test_a_changed_configuration_applies_to_open_sessions(api, serve, provider):
    cookies = dict(signed_in(serve(oidc=provider.setting()), provider).cookies)

    def under(**config):
        return serve(**config)(cookies=cookies).get("/")

    assert "oidc:42 · auditor" in words(under(oidc=provider.setting(roles={"chess": "auditor"})))
    assert under(oidc=provider.setting(roles={"staff": "operator"})).status_code == 303
    assert under(oidc=provider.setting(issuer=f"{provider.url}/another")).status_code == 303
    assert under().status_code == 303
    redis = api.site.redis.client
    assert all(0 < redis.ttl(key) <= 12 * 3600 for key in redis.keys("planward:session:*"))


@pytest.mark.parametrize(
    ("claims", "status", "said"),
    [
        ({"groups": ["<b>chess</b>", "Finance"]}, 403, 'has a role here: "<b>chess</b>, Finance"'),
        ({"groups": None}, 403, "names no group of yours"),
        ({"groups": "finance-interns"}, 403, "may not use Planward"),
        ({"sub": "4\u200b2"}, 403, "no sub that your decisions"),
        ({"nonce": "another"}, 502, "nonce"),
        ({"aud": "another", "azp": "planward"}, 502, "aud"),
        ({"iss": "https://another.test"}, 502, "iss"),
        ({"exp": 1}, 502, "expired"),
    ],
)
def test_claims_that_are_refused(serve, provider, claims, status, said):
    provider.claims |= claims
    assert said in refusal(serve(oidc=provider.setting()), provider, status)


def test_replies_that_are_refused_never_show_the_secret(serve, provider, caplog):
    console = serve(oidc=provider.setting())
    for reply, said in [
        ((401, {"error": "invalid_client", "error_description": f"{SECRET} is wrong"}), "invalid_client"),
        ((200, {"access_token": "access", "token_type": "Bearer"}), "no ID token"),
        ((200, "<html>"), "did not confirm"),
        ((503, "<html>"), "answered 503"),
    ]:
        provider.replies["/token"] = reply
        page = refusal(console, provider, 502)
        assert said in page and said in caplog.text and SECRET not in page + caplog.text
    provider.replies, provider.signing_key = {}, new_key()
    assert "signature" in refusal(console, provider, 502)
    provider.key = provider.signing_key  # rotated
    signed_in(console, provider)


def test_a_callback_counts_only_in_the_browser_that_began_it_and_not_for_long(serve, provider, monkeypatch):
    console = serve(oidc=provider.setting())
    browser = console()
    back = callback(browser, provider, "//example.test")
    for asking, url in [(console(), back), (browser, back + "x"), (browser, "/sign-in/oidc/callback?state=%FF.é")]:
        assert "began in another browser" in words(asking.get(url), 403)
    assert "access_denied" in words(browser.get(back + "&error=access_denied"), 403)
    with monkeypatch.context() as patch:
        patch.setattr(sign_in_oidc, "_TIME_AT_PROVIDER", 0)
        assert "out of date" in words(browser.get(back), 403)
    assert browser.get(back).headers["location"] == "/"


def test_groups_may_come_from_userinfo_if_it_is_about_the_same_person(serve, provider):
    console = serve(oidc=provider.setting(groups_claim="teams"))
    provider.userinfo = {"teams": ["staff"]}
    assert "oidc:42 · auditor" in words(signed_in(console, provider).get("/"))
    provider.userinfo["sub"] = "43"
    assert "does not match" in refusal(console, provider, 502)


def test_an_account_keeps_its_first_name_and_no_other_can_take_it(serve, provider):
    console = serve(oidc=provider.setting(name_claim="email"))
    assert "gave no email" in refusal(console, provider, 403)
    provider.claims |= {"email": "rita@a.test", "email_verified": False}
    assert "not verified" in refusal(console, provider, 403)
    for email in ("rita@a.test", "other@a.test"):
        provider.claims |= {"email": email, "email_verified": True}
        assert "oidc:rita@a.test" in words(signed_in(console, provider).get("/"))
    provider.claims |= {"sub": "43", "email": "Rita@a.test"}
    assert "Another account" in refusal(console, provider, 403)


def test_a_provider_that_is_down_stops_nothing_else(serve, provider, monkeypatch):
    config = {"oidc": provider.setting(), "principals": {"rita": PRINCIPALS["rita"]}}
    console = serve(**config)
    person = signed_in(console, provider)
    monkeypatch.setattr(oidc, "TIMEOUT", 0.2)
    provider.replies[DISCOVERY] = hanging = threading.Event()
    assert "does not answer" in words(console().get("/sign-in/oidc"), 502)
    hanging.set()
    monkeypatch.undo()
    provider.__exit__()
    restarted = serve(**config)
    assert "cannot be reached" in words(restarted().get("/sign-in/oidc"), 502)
    assert restarted("rita").get("/").status_code == person.get("/").status_code == 200


def test_only_the_server_needs_the_secret_and_bad_settings_are_named(tmp_path, provider, monkeypatch):
    def loaded(principals=None, **changes):
        (path := tmp_path / "a.yaml").write_text(
            json.dumps({"oidc": provider.setting(**changes), "principals": principals})
        )
        return load_config(path)

    for_a_worker = loaded(client_secret="${env.SSO}")
    with pytest.raises(PlanwardError, match=r"oidc\.client_secret: Its environment variable is not set"):
        Authenticator(for_a_worker)
    monkeypatch.setenv("SSO", SECRET)
    configuration = loaded(client_secret="${env.SSO}")
    assert SECRET not in configuration.gate.redact(f"it is {SECRET}") + repr(configuration.settings)
    with pytest.raises(PlanwardError, match="are the provider's"):
        Authenticator(loaded({"oidc:42": PRINCIPALS["rita"]}))
    for name, value in [
        ("issuer", "http://id.test"),
        ("roles", {}),
        ("roles", {"a": "submitter"}),
        ("client_secret", ""),
    ]:
        with pytest.raises(PlanwardError, match=rf"oidc\.{name}"):
            loaded(**{name: value})
    monkeypatch.delitem(sys.modules, "planward.web.oidc")
    monkeypatch.setitem(sys.modules, "authlib.integrations.starlette_client", None)
    with pytest.raises(PlanwardError, match="oidc extra"):
        Authenticator(configuration)


def test_wrong_tokens_are_limited_across_servers_and_stop_nobody_who_is_in(api, serve, provider):
    servers = [serve(oidc=provider.setting(), principals={"rita": PRINCIPALS["rita"]}) for _ in range(2)]
    proxy = {"client": ("192.0.2.1", 1)}  # only a label: the requests stay in this process

    def form(server, token, **where):
        browser = server(**where)
        return browser.post("/sign-in", data={"csrf": csrf_of(browser.get("/sign-in")), "token": token})

    def ask(server, headers):
        return server(**proxy).get("/v1/plans", headers=headers)

    wrong, limit = {"Authorization": "Bearer wrong"}, throttle.FAILURES
    assert [ask(servers[n % 2], wrong).status_code for n in range(limit + 1)] == [401] * limit + [429]
    rita = servers[0]("rita", **proxy)
    assert [form(servers[n % 2], "wrong", **proxy).status_code for n in range(limit + 1)] == [403] * limit + [429]
    by_api, by_form = ask(servers[0], wrong), form(servers[0], TOKENS["rita"], **proxy)
    assert by_api.json()["code"] == "too_many_attempts" and "Too many wrong tokens" in words(by_form, 429)
    assert all(1 <= int(reply.headers["retry-after"]) <= throttle.WINDOW for reply in (by_api, by_form))

    assert rita.get("/").status_code == ask(servers[1], bearer("rita")).status_code == 200
    signed_in(lambda: servers[0](**proxy), provider)
    assert form(servers[0], TOKENS["rita"], client=("192.0.2.2", 1)).status_code == 303
    for key in api.site.redis.client.keys("planward:failed-sign-ins:*"):
        assert api.site.redis.client.ttl(key) > 0
        api.site.redis.client.pexpire(key, 0)
    assert form(servers[0], TOKENS["rita"], **proxy).status_code == 303


def test_the_counters_are_bounded_and_a_network_is_one_address():
    def counter(host):
        return throttle._counter("form", SimpleNamespace(client=SimpleNamespace(host=host)))

    assert len({counter(f"2001:db8:{n:x}::1") for n in range(30_000)}) <= 16_384
    assert counter("2001:db8::1") == counter("2001:db8::2") != counter("2001:db8:0:1::1")
    assert counter("::ffff:192.0.2.1") == counter("192.0.2.1") != counter("::ffff:192.0.2.2")
