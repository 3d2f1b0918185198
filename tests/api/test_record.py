"""Searching plans and reading their decisions, through the API and the console."""

from datetime import UTC, datetime

import pytest

from planward import record
from planward.machine.masking import MASK
from support.console import CARD, listed, values, words
from support.deployment import balance, send


def test_a_stop_that_lifts_a_hold_is_one_decision(api):
    plan_id = api.submit("billing", {"wait_for": "go"}, until_it_is="running")
    api.site.client.hold(plan_id, by="ida")
    api.site.client.cancel(plan_id, by="ida", note="No")
    assert api.all("billing", f"/v1/plans/{plan_id}/decisions", "action", limit=1) == ["hold", "cancel"]


def test_a_page_that_stops_short_says_that_there_may_be_more(api, console, monkeypatch):
    group, since = api.unique("group"), datetime.now(UTC).isoformat()  # other tests' plans would add empty pages
    made = [
        api.submit("billing", {"wait_for": "go"}, correlation_id=group, goal=goal)
        for goal in ("gold", *"abcde", "gold")
    ]
    monkeypatch.setattr(record, "_LONGEST_SCAN", 2)
    pages = list(api.pages("otto", "/v1/plans", correlation_id=group, q="gold", since=since))
    assert [[plan["plan_id"] for plan in page] for page in pages] == [[made[-1]], [], [], [made[0]]]
    assert "Older plans have not been searched yet" in words(
        console("otto").get(f"/plans?correlation_id={group}&q=gold")
    )
    monkeypatch.undo()
    for plan_id in made:
        api.site.client.cancel(plan_id, by="ida")


def test_a_search_shows_no_more_than_its_viewer_may_see(api, console):
    group, card = api.unique("group"), CARD[:-1] + "9"
    about = {"correlation_id": group, "goal": f"Charge {card} now", "metadata": {"card": card, "copy": card}}
    refs = [api.unique("secret") for _ in range(2)]
    steps = [send(ref, requires_approval=True) | {"args": {"ref": ref, "cents": 1, "card": card}} for ref in refs]
    made = [api.submit("billing", step, **about, until_it_is="escalated") for step in steps]
    amended = {"ref": refs[0], "cents": 2, "card": "5555000011112222"}
    api.site.client.resolve(api.site.case(made[0]).escalation_id, "approve", by="ida", args=amended, note=f"Not {card}")

    def page(name, **query):
        return api.ask(name, "GET /v1/plans", params={"correlation_id": group, "limit": 1, **query}).json()

    for guess in ({"q": card[6:]}, {"metadata.card": card}, {"metadata.copy": card}):
        assert page("billing", **guess)["items"][0]["goal"] == about["goal"]
        assert page("audrey", **guess) == page("shop", **guess) == {"items": [], "next": None}
    assert page("shop")["items"] == []
    [seen] = page("audrey", q="charge")["items"]
    assert (seen["goal"], seen["metadata"]) == (f"Charge {MASK} now", {"card": MASK, "copy": MASK})
    for query, count in (("", 2), ("&q=charge", 2), (f"&q={card[6:]}", 0)):
        shown = console("audrey").get(f"/plans?correlation_id={group}{query}")
        assert len(listed(shown)) == count and card not in shown.text

    [own], [others] = (
        api.ask(name, f"GET /v1/plans/{made[0]}/decisions").json()["items"] for name in ("billing", "rita")
    )
    assert (own["args"], others["args"], others["note"]) == (amended, amended | {"card": MASK}, f"Not {MASK}")


def test_the_console_takes_the_apis_filters_and_keeps_them_in_its_form(api, console):
    name, otto = api.unique("anna"), console("otto")
    plan_id = api.submit("billing", balance("b"), metadata={"a=b": name, "to": "<i>"}, correlation_id=name)
    page = otto.get("/plans", params={"metadata.a=b": name, "metadata.to": "<i>", "until": datetime.now(UTC).date()})
    assert listed(page) == [plan_id] and "<i>" not in page.text
    assert listed(otto.get("/plans", params={"metadata": values(page, "metadata")})) == [plan_id]
    assert listed(otto.get("/plans", params={"correlation_id": name, "q": "", "since": "1h"})) == [plan_id]
    refused = otto.get("/plans?since=lately&q=kept")
    assert 'since cannot be "lately"' in words(refused, 422) and values(refused, "q") == ["kept"]


@pytest.mark.parametrize("body", [{}, {"q": ""}, {"metadata": {}}, {"tenant": "x", "txet": "anna"}, {"since": "2031"}])
def test_an_erasure_with_a_filter_that_is_empty_or_misspelt_is_refused(api, body):
    assert api.ask("otto", "POST /v1/erasures", body).json()["code"] == "invalid_input"
