"""What a reply's headers can do: become the output, be followed, and advise on retries."""

import json

import pytest

from planward import Credentials, InvalidArgs, ToolContext
from planward_adapters.http import Service
from planward_adapters.http.replies import HttpError
from support import scripted
from support.rig import Rig, step
from support.scripted import reply

server, connect, declare = scripted.server, scripted.connect, scripted.declare


def test_the_output_has_only_what_the_template_names(declare):
    returns = {"status": "${status}", "job": "${headers.location}", "id": "${body.id}"}
    call = declare("POST /a/b?key=1", returns=returns)
    done = call(reply(202, {"id": 7, "more": 1}, Location="jobs/7?x=1", Set_Cookie="s=1"))
    assert done.output == {"status": 202, "job": "/v1/a/jobs/7?x=1", "id": 7}
    unfilled = call(reply(202, Set_Cookie="s=hidden"))
    assert (unfilled.kind, "succeeded with 202" in unfilled.message) == ("invalid_output", True)
    assert "hidden" not in unfilled.message


def test_a_credential_in_a_header_is_redacted(declare):
    call = declare(returns="${headers.location}", service={"auth": {"bearer": "long-token"}})
    assert call(reply(Location="/a?t=long-token")).output == "/a?t=[redacted]"


@pytest.mark.parametrize("name", ["", ".set-cookie", '["Set-Cookie"]', ".x-auth-token", ".x-api-key", ".Location"])
def test_headers_that_may_hold_a_secret_or_can_never_be_there_are_refused(declare, name):
    with pytest.raises(ValueError, match=r"cookies too|credential|lower case"):
        declare(returns={"a": [f"x ${{headers{name}}}"]})


def test_a_template_hides_from_a_lookup_neither_more_pages_nor_an_empty_result(declare):
    partial, empty = reply(body={"data": [1], "has_more": True}), reply(body={"data": []})
    listed, wrapped = (declare("GET /a", returns=form) for form in ("${body.data}", {"status": "${status}"}))
    assert [listed(partial, purpose="lookup").kind, wrapped(empty, purpose="lookup").kind] == ["error", "error"]
    assert [listed(partial).output, listed(empty, purpose="lookup").output] == [[1], []]


@pytest.mark.parametrize("body", [{"order": None}, {"found": False}, False, ""])
def test_a_template_does_not_make_a_find_of_a_blank_reply(declare, body):
    call = declare("GET /a", returns={"status": "${status}", "order": "${body}"})
    blank = reply(body=json.dumps(body).encode(), Content_Type="application/json")
    assert [call(blank, purpose="lookup").kind, call(blank).kind] == ["error", "success"]


def test_a_followed_url_stays_on_the_host_and_under_the_path(declare, server):
    call = declare("GET /jobs", input={}, follow="url")
    assert {call(url=url).kind for url in ("/v1/jobs/7?a=b", f"{server.url}/v1/jobs")} == {"success"}
    with scripted.scripted_server() as other:
        urls = [f"{other.url}/v1/jobs/7", other.url.removeprefix("http:"), "/v1/jobs2", "/v1/users", "\n"]
        urls += [f"/v1/jobs/{dots}users" for dots in ("../", "%2e%2e/", "..%2f", "..;/", "..\\", "%252e%252e/")]
        assert ({call(url=url).kind for url in urls}, other.seen) == ({"invalid_args"}, [])
    assert [seen.line for seen in server.seen] == ["GET /v1/jobs/7?a=b", "GET /v1/jobs"]
    with pytest.raises(ValueError, match="is for a GET"):
        declare("DELETE /jobs", input={}, follow="url")


def test_a_tenants_urls_stay_on_the_tenants_host(server):
    tools = {
        "job": {"request": "GET /", "follow": "url"},
        "list": {"request": "GET /a", "paginate": {"items": "${body.data}", "next": "${body.next}"}},
    }
    with scripted.scripted_server() as shared:
        job, listing = Service(base_url=shared.url, tools=tools).tools("s")
        own = Credentials(bearer="t", base_url=server.url)
        ctx = ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k", effect="read", credentials=own)
        server.script += [reply(body={"data": [1], "next": f"{host.url}/b"}) for host in (server, shared)]
        with pytest.raises(HttpError, match=r"Page 2 .* leaves the service's"):
            listing.call({}, ctx)
        with pytest.raises(InvalidArgs, match="leaves the service's"):
            job.call({"url": f"{shared.url}/b"}, ctx)
        assert (job.call({"url": f"{server.url}/b"}, ctx), shared.seen) == ({}, [])


@pytest.mark.parametrize(
    ("effect", "status", "advice", "kind", "is_final"),
    [
        ("write", 500, "true", "error", False),
        ("write", 408, "true", "error", False),
        ("write", 500, "false", "error", True),
        ("keyed", 500, "false", "error", True),
        ("keyed", 409, "true", "error", False),
        ("write", 400, "true", "unavailable", False),
        ("write", 429, "false", "unavailable", True),
        ("write", 402, "false", "rejected", False),
        ("write", 200, "true", "success", False),
    ],
)
def test_stripes_advice_settles_no_doubt(declare, effect, status, advice, kind, is_final):
    outcome = declare(effect=effect)(reply(status, Stripe_Should_Retry=advice))
    assert (outcome.kind, outcome.is_final) == (kind, is_final)


@pytest.mark.parametrize(
    ("tool", "kind", "then"),
    [
        ("t.keyed", "error", "in_doubt"),
        ("t.write", "error", "in_doubt"),
        ("t.keyed_findable", "error", "lookup"),
        ("t.findable", "error", "lookup"),
        ("t.write", "unavailable", "exhausted"),
    ],
)
def test_a_final_error_is_not_retried_and_keeps_its_doubt(tool, kind, then):
    rig = Rig()
    rig.submit(step("a", tool))
    rig.report(rig.next_call(), kind, is_final=True)
    call = rig.next_call()
    assert ([call.intent.purpose] if call else rig.reasons()) == [then]
