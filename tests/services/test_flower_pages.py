"""Flower, as an operator sees it."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from planward import envelopes
from planward.store.redis import keys
from support.bank import HANG, LOST_REPLY, refusal
from support.browser import page as page
from support.deployment import balance, send
from support.flower import Flower
from support.processes import until


def test_a_plans_steps_are_listed_and_only_a_success_looks_like_one(site, bank, page):
    site.start()
    flower = Flower(site)
    bank.plan("balance", "flaky", refusal(503))
    bank.plan("send", "doubted", LOST_REPLY)
    bank.plan("send", "refused", refusal(422))
    assert site.run(balance("flaky"), send("paid"), send("doubted"), send("next"), plan_id="42").status == "escalated"
    site.connection.execute("LPUSH", keys.STEPS_QUEUE, envelopes.step("42", "next", "bank.send", 1))  # too early
    odd = 'a "<b>" &state=x\\'
    for plan_id in ("order-42", "420", odd):
        site.run(send("refused" if plan_id == "order-42" else "other"), plan_id=plan_id)

    expected = [
        ("42 / doubted / bank.send", "FAILURE"),
        ("42 / flaky / bank.balance", "RETRY"),
        ("42 / flaky / bank.balance", "SUCCESS"),
        ("42 / next / bank.send", "RETRY"),
        ("42 / paid / bank.send", "SUCCESS"),
    ]
    until(lambda: len(steps := flower.steps()) == 8 and not {"RECEIVED", "STARTED"} & {state for _, state in steps})
    assert flower.steps(urlencode({"search": "kwargs:plan=42"})) == expected

    rows = page.locator("#tasks-table tbody tr", has_not_text="planward.dispatch")
    page.goto(flower.url + envelopes.flower_path(odd))
    expect(rows).to_contain_text(["a __b__ _state_x_ / other"])
    expect(rows).to_have_count(1)
    page.goto(flower.url + envelopes.flower_path("order-42"))
    expect(rows.locator(".text-bg-danger")).to_have_text(["FAILURE"])
    page.goto(flower.url + envelopes.flower_path("42"))
    expect(rows).to_have_count(len(expected))
    cells = [[text.strip() for text in row.locator("td").all_inner_texts()] for row in rows.all()]
    assert sorted((f"{step} / {tool}", state) for tool, step, state, *_ in cells) == expected
    expect(rows.locator(".text-bg-success")).to_have_count(2)


def test_terminate_holds_the_plan_and_lets_the_write_finish(site, bank, page):
    site.start()
    flower = Flower(site)
    bank.plan("send", "slow", HANG)
    site.submit(send("slow"), send("next"), plan_id="p")
    until(lambda: flower.steps() == [("p / slow / bank.send", "STARTED")])

    page.goto(flower.url + envelopes.flower_path("p"))
    page.locator("#tasks-table tbody tr", has_text="bank.").locator("a[href*='/task/']").first.click()
    page.get_by_role("button", name="Terminate").click()
    until(lambda: site.client.status("p").status == "held")
    bank.wake.set()
    until(lambda: site.client.status("p").steps["slow"].status == "success")
    assert bank.refs() == ["slow"]

    site.client.resume("p", by="ops")
    assert site.ended("p").status == "success" and bank.refs() == ["slow", "next"]


def test_revoke_holds_a_plan_that_waits_to_retry(site, bank, page):
    site.start()
    flower = Flower(site)
    bank.plan("balance", "busy", refusal(429, Retry_After="50"))
    site.submit(balance("busy"), plan_id="p")
    until(lambda: flower.steps() == [("p / busy / bank.balance", "RETRY")])

    page.goto(flower.url + envelopes.flower_path("p"))
    page.locator("#tasks-table tbody tr", has_text="bank.").locator("a[href*='/task/']").first.click()
    page.get_by_role("button", name="Revoke").click()
    until(lambda: site.client.status("p").status == "held")
