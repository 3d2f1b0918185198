import json

import pytest

from planward import PlanwardError
from support import scripted
from support.scripted import reply

server, connect, declare = scripted.server, scripted.connect, scripted.declare

BY_CURSOR = {"items": "${body.data}", "cursor": "${body.next}", "arg": "after"}


def page(*items, link='</v1/a?page=2>; rel="next"'):
    return reply(body=items, Link=link)


def test_links_are_followed_with_the_credentials(declare, server):
    call = declare("GET /a", paginate={}, service={"auth": {"bearer": "t"}})
    first = page(1, 2, link=f'</z>; title="a, <b>; rel=next"; rel=last, <{server.url}/v1/a?p=2;x>; REL="last next"')
    assert call(first, page(link="<?p=3>; rel=next"), page(3, link="</v1/a>; rel=prev"), q=1).output == [1, 2, 3]
    assert [seen.line for seen in server.seen] == ["GET /v1/a?q=1", "GET /v1/a?p=2;x", "GET /v1/a?p=3"]
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer t"}


def test_a_link_to_another_origin_or_a_broken_one_fails(declare, server):
    call = declare("GET /a", paginate={})
    with scripted.scripted_server() as other:
        addresses = [other.url, other.url.removeprefix("http:"), server.url.replace("http", "https"), "//127.0.0.1:x"]
        links = [*(f"<{address}/a>; rel=next" for address in addresses), "/a; rel=next"]
        assert {call(page(1, link=link)).kind for link in links} == {"error"}
        assert (other.seen, len(server.seen)) == ([], len(links))


def test_a_cursor_goes_where_its_argument_does(declare, server):
    call = declare(effect="read", input={}, body={"variables": {"after": "${args.after}"}}, paginate=BY_CURSOR)
    assert call(reply(body={"data": [1], "next": 0}), reply(body={"data": [2], "next": None})).output == [1, 2]
    assert [json.loads(seen.body)["variables"] for seen in server.seen] == [{}, {"after": 0}]


@pytest.mark.parametrize(
    ("more", "body"),
    [
        (None, {"data": []}),
        (None, {"data": {}, "next": None}),
        ("true", {"data": [], "next": ""}),
        ("${body.m}", {"data": []}),
    ],
)
def test_an_unclear_page_is_not_taken_for_the_last(declare, more, body):
    assert declare("GET /a", paginate=BY_CURSOR | {"more": more})(reply(body=body)).kind == "error"


def test_the_caps_fail_and_do_not_truncate(declare, server, monkeypatch):
    monkeypatch.setattr("planward_adapters.http.call.longest_reply", lambda _: 10)
    call = declare("GET /a", paginate={"max_pages": 2})
    assert call(page(1), page(2, link="")).output == [1, 2]
    too_many, too_long = call(page(1), page(2)), call(page(1, 2), page(3, 4, link=""))
    assert [(outcome.kind, outcome.output) for outcome in (too_many, too_long)] == [("rejected", None)] * 2
    assert ("max_pages" in too_many.message, len(server.seen)) == (True, 6)


def test_only_the_first_page_can_be_not_found(declare):
    call = declare("GET /a", paginate={})
    kinds = [call(reply(404)).kind, call(page(1), reply(404)).kind, call(page(1), reply(429)).kind]
    assert kinds == ["not_found", "error", "unavailable"]


@pytest.mark.parametrize(
    ("paginate", "last", "kind"),
    [
        ({"items": "${body.data}"}, reply(body={"data": [1], "more": True}), "error"),
        ({"items": "${body.data}"}, reply(body={"data": [1], "next_page_uri": "/a?p=2"}), "error"),
        ({}, reply(body=[1], X_Next_Page=2), "error"),
        (BY_CURSOR, reply(body={"data": [1], "next": None, "has_more": True}), "error"),
        (BY_CURSOR, reply(body={"data": [1], "next": None}, Link="</a>; rel=next"), "error"),
        (BY_CURSOR | {"more": "size(${body.data}) == 100"}, reply(body={"data": [1], "has_more": True}), "error"),
        (BY_CURSOR | {"more": "size(${body.data}) == 100"}, reply(body={"data": [1], "next_cursor": "c"}), "success"),
        ({"items": "${body.data}"}, reply(body={"data": [1], "total": 1250}), "success"),
    ],
)
def test_a_last_page_that_says_there_is_more_fails(declare, paginate, last, kind):
    assert declare("GET /a", paginate=paginate)(last).kind == kind


def test_a_write_is_never_paged(declare):
    with pytest.raises(PlanwardError, match="Make it read"):
        declare(paginate={})
