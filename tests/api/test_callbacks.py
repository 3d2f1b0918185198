"""What a provider gets when it calls back, and who sees its URL."""

import gzip
import json
import logging
from urllib.parse import quote

import pytest

from planward.contracts.callbacks import hidden_in
from planward.contracts.errors import PlanwardError
from planward.contracts.limits import Limits
from planward.observe import logs
from planward.web.api.callback_body import data_in
from support.processes import until

JSON, FORM, PARTS = "application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=B"
ORDER = {"id": "order", "tool": "py.echo", "args": {"data": "${callbacks.ready}"}}


def part(name, content, more=""):
    return f'--B\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'.encode() + content + b"\r\n"


def waiting(api, *more):
    plan_id = api.submit("billing", ORDER, {"id": "wait", "wait_for": "ready"}, *more)
    return plan_id, until(lambda: api.service.status(plan_id).steps["order"].output)["data"]


@pytest.mark.parametrize(
    ("kind", "body", "data"),
    [
        (JSON, b"", None),
        (JSON, b"\xef\xbb\xbf7", 7),
        ("Application/CloudEvents+JSON; charset=UTF-16", '"é"'.encode("utf-16"), "é"),
        (JSON, b'{"n": 0.12345678901234567890123}', {"n": "0.12345678901234567890123"}),
        (FORM, b'{"a": "b=c&d"}', {"a": "b=c&d"}),
        (FORM, b"a=1&b=&a=%C3%A9+2", {"a": ["1", "é 2"], "b": ""}),
        (f"{FORM}; charset=iso-8859-1", b"a=%E9", {"a": "é"}),
        ("text/plain; charset=windows-1252", b"[done] \x80", "[done] €"),
        ("", b"7", "7"),
        ("application/xml", b"<a/>\r\n", "<a/>\r\n"),
        (
            PARTS,
            part("é", b"1\r\n2\n") + part("é", "ü".encode()) + part("f", b"", '; filename="f"') + b"--B--\r\n",
            {"é": ["1\r\n2\n", "ü"], "f": ""},
        ),
    ],
)
def test_a_body_is_taken_whole(kind, body, data):
    assert data_in(body, {"content-type": kind}, Limits()) == data
    assert data_in(gzip.compress(body), {"content-type": kind, "content-encoding": "gzip"}, Limits()) == data


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        *((JSON, body) for body in (b"{", b'{"a": 1, "a": 2}', b"NaN", b'"\\ud800"', b"[" * 100_000)),
        (FORM, b"a=%E9"),
        ("text/plain", b"\xe9"),
        ("text/plain; charset=klingon", b"a"),
        (PARTS, part("a", b"cut off")),
        (PARTS, part("a", b"\x89PNG") + b"--B--"),
        (PARTS, b"--B\r\n\r\nno name\r\n--B--"),
        ("multipart/form-data", b"a"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_body_that_cannot_be_kept_whole_is_refused(kind, body):
    with pytest.raises(PlanwardError, match="The body cannot be read"):
        data_in(body, {"content-type": kind}, Limits())


def test_a_provider_is_told_to_try_again_only_if_that_could_help(api, monkeypatch):
    plan_id, url = waiting(api)
    foreign = {"Origin": "https://provider.example", "Sec-Fetch-Site": "cross-site"}
    assert api.http.post(url, content=iter([b"x" * 600_000] * 2)).status_code == 413
    packed = gzip.compress(b"x" * 2_000_000)
    assert api.http.post(url, content=packed, headers={"Content-Encoding": "gzip"}).status_code == 413
    assert api.http.post(url, content=b"\xff").status_code == 422
    assert api.http.get(url).status_code == 405

    def away(*_):
        raise PlanwardError("store_unavailable", "Redis at 127.0.0.1 is away.")

    with monkeypatch.context() as patch:
        patch.setattr(api.service, "callback", away)
        reply = api.http.post(url)
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")

    posts = [api.http.post(f"{url}?try={n}", json={"state": state}, headers=foreign) for n, state in enumerate("aab")]
    assert [(post.status_code, post.json()["taken"]) for post in posts] == [(200, True), (200, True), (200, False)]
    assert api.site.ended(plan_id).steps["wait"].output == {"state": "a"}

    plan_id, url = waiting(api)
    api.service.steer(plan_id, "cancel", by="otto")
    assert api.http.post(url.replace("~", "%7E")).json() == {"taken": True}  # for a plan that may continue it


def test_every_wrong_url_gets_one_answer(api):
    (_, live), (erased, gone) = waiting(api), waiting(api)
    api.service.steer(erased, "cancel", by="otto")
    api.service.record.erase(erased, by="otto")
    wrong = [gone, live[:-32] + gone[-32:], live[:-1], f"/callbacks/AA.AA~pw{'0' * 32}", "/callbacks/%ff"]
    [(status, text)] = {(r.status_code, r.text) for r in (api.http.post(url, content=b"\xff") for url in wrong)}
    assert (status, json.loads(text)["detail"]) == (404, "There is no such callback.")


def test_only_the_sender_is_shown_the_url(api, console, tmp_path, caplog):
    plan_id, url = waiting(api, ORDER | {"id": "again", "requires_approval": True})
    caplog.set_level(logging.INFO, "planward")
    with (tmp_path / "log").open("w") as log:
        logs.output.direct(log.fileno())
        try:
            for address in (url, url.replace("~p", "~%70"), url.replace("/callbacks", "/proxy/callbacks")):
                api.http.post(address, json={"self": url})
            logs.output.handle(logging.makeLogRecord({"msg": f"A tool prints {url}", "levelname": "INFO"}))
        finally:
            logs.output.direct(2)
    case, here, otto = api.site.case(plan_id).escalation_id, f"/plans/{plan_id}", console("otto")
    shown = [
        (tmp_path / "log").read_text(),
        *(api.ask("otto", f"GET /v1{path}").text for path in (here, f"{here}/changes", f"/escalations/{case}")),
        *(otto.get(path).text for path in (here, f"{here}/steps/order", f"/cases/{case}")),
        json.dumps(json.loads(api.site.cli("status", plan_id, "--json").stdout), ensure_ascii=False),
    ]
    assert [("~pw•••" in text, url[-32:] in text) for text in shown] == [(True, False)] * len(shown)
    assert api.ask("billing", f"GET /v1{here}").json()["steps"]["order"]["args"] == {"data": url}
    assert url in api.ask("billing", f"GET /v1{here}/changes").text


def test_the_secret_is_found_however_a_tool_has_spelled_it():
    url = f"https://example.com/callbacks/YQ.Yg~pw{'5e' * 16}"
    for spelled in (url[:-3], url.replace("~", "%7E"), quote(url.replace("~", "%7e")), url.replace("~", "\\u007e")):
        assert hidden_in(f"{spelled}&x").endswith("pw•••&x")
    assert hidden_in("cd ~pwd") == "cd ~pwd"
