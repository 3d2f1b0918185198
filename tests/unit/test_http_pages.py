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


BY_OFFSET, BY_NUMBER = {"offset": "offset"}, {"page": "page", "start": 1}
BY_URL = {"items": "${body.data}", "next": "${body.next_page_uri}"}


def lists(*pages, **headers):
    return [reply(body=items, **headers) for items in pages]


@pytest.mark.parametrize(
    ("paginate", "asked"), [(BY_OFFSET, "offset=0 offset=2 offset=3"), (BY_NUMBER, "page=1 page=2 page=3")]
)
def test_a_page_shorter_than_was_asked_for_is_not_the_last(declare, server, paginate, asked):
    assert declare("GET /a?limit=1000", paginate=paginate)(*lists([1, 2], [3], [])).output == [1, 2, 3]
    assert [seen.line for seen in server.seen] == [f"GET /v1/a?{one}&limit=1000" for one in asked.split()]


def test_a_total_ends_the_list_and_must_be_reached(declare, server):
    call = declare("GET /a", paginate=BY_NUMBER | {"total": "${headers.x-size}"})
    assert (call(*lists([1, 2], [3], X_Size=3)).output, len(server.seen)) == ([1, 2, 3], 2)
    assert "ends after 2 items" in call(*lists([1, 2], X_Size=3), reply(body=[])).message
    assert "ends after 0 items" in call(*lists([], X_Size=3), purpose="lookup").message
    assert [call(*lists([], X_Size=0)).output, call(*lists([])).output] == [[], []]
    assert "not a whole number" in call(*lists([1], X_Size="many")).message


@pytest.mark.parametrize(
    "replies",
    [
        lists([1, 2], [1, 2], []),
        lists([1], [2], [1], []),
        lists([{"id": 1, "age": 1}, {"id": 2}], [{"id": 1, "age": 2}], []),
        lists([1], [], X_Total_Count=2),
        [reply(body=[1]), page()],
        [reply(body=[1]), reply(404)],
    ],
)
@pytest.mark.parametrize("paginate", [BY_OFFSET, BY_NUMBER])
def test_a_service_that_ignores_the_argument_or_loops_or_stops_early_gives_no_list(declare, paginate, replies):
    assert declare("GET /a", paginate=paginate)(*replies).kind == "error"


@pytest.mark.parametrize("paginate", [BY_OFFSET, BY_NUMBER, BY_NUMBER | {"start": 0}])
def test_an_empty_page_before_the_last_that_the_service_counts_is_not_the_end(declare, paginate):
    call = declare("GET /a", paginate=paginate | {"items": "${body.data}"})
    empty, three = {"data": []}, {"meta": {"total_pages": 3}}
    for replies in (
        lists({"data": [1]} | three, empty | three),
        lists({"data": [1]} | three, empty),
        lists(empty | three),
        lists({"data": [1]}, empty, X_WP_TotalPages=3),
    ):
        assert "says that there are more" in call(*replies, purpose="lookup").message
    assert call(*lists(*({"data": items} | three for items in ([1], [2], [3], [])))).output == [1, 2, 3]
    assert call(*lists(empty | {"total_pages": 1})).output == []


def test_a_lookup_notices_an_item_that_slipped_between_pages(declare):
    call = declare("GET /a", paginate=BY_OFFSET)
    assert call(*lists([1, 2], [3], [], [1, 2], [3]), purpose="lookup").output == [1, 2, 3]
    assert "changed while it was read" in call(*lists([1, 2], [4], [], [2, 3]), purpose="lookup").message


def test_a_plan_cannot_start_in_the_middle(declare):
    call = declare("GET /a", input={"properties": {"page": {}}, "required": ["page"]}, paginate=BY_NUMBER)
    assert call.violations(page=2) and not call.violations()


def test_a_url_in_the_body_is_followed_on_the_services_host_alone(declare, server):
    def twilio(item, onward):
        return reply(body={"data": [item], "next_page_uri": onward})

    call = declare("GET /a", paginate=BY_URL | {"max_pages": 3})
    assert call(twilio(1, "/v1/a?Page=1"), twilio(2, f"{server.url}/v1/a?Page=2"), twilio(3, None)).output == [1, 2, 3]
    assert [seen.line for seen in server.seen] == ["GET /v1/a", "GET /v1/a?Page=1", "GET /v1/a?Page=2"]
    assert call(*[twilio(1, "/v1/a")] * 3).kind == "rejected"
    with scripted.scripted_server() as other:
        unclear = [twilio(1, other.url), twilio(1, 2), twilio(1, {"href": "/a"}), reply(body={"data": [1]})]
        assert ({call(one).kind for one in unclear}, other.seen) == ({"error"}, [])


@pytest.mark.parametrize(
    ("paginate", "message"),
    [({"page": "p"}, "Give `start`"), (BY_OFFSET | BY_URL, "Give one of"), (BY_OFFSET | {"more": "true"}, "goes with")],
)
def test_settings_that_could_skip_a_page_are_refused(declare, paginate, message):
    with pytest.raises(ValueError, match=message):
        declare("GET /a", paginate=paginate)
