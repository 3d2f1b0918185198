"""What 1,000 tenants cost those who watch. The rig makes their calls, which would take a worker a minute."""

from collections import Counter

import pytest

from planward.observe import counts
from planward.store.redis import counters, escalations, keys
from planward.store.redis.connection import Batch
from support.console import console_of, listed, values
from support.deployment import BANK, balance
from support.rig import Rig, gate_with, step
from support.scraping import Scrape


def add(site, tenants):
    """For each, a plan in the backlog, a call, and an open case."""
    counted, batch, gate = Counter(), Batch(), gate_with()
    for tenant in tenants:
        site.submit(balance("b"), tenant=tenant)
        rig = Rig(gate)
        rig.committed = lambda tx: counted.update(dict(counts.counts_of(tx, {})))
        rig.submit(step("a"), plan=tenant, tenant=tenant)
        rig.play("error", plan=tenant)
        escalations.write_opening(batch, *rig.cases.values())
    site.connection.execute_batch(batch)
    counters.Writer(site.connection).add(counted)


@pytest.mark.slow
def test_a_thousand_tenants_add_no_series_and_no_command_to_a_page(site):
    site.start(http={"bank": BANK, "t": {"base_url": site.bank.url, "tools": {"write": {"request": "POST /"}}}})
    site.await_workers()
    site.workers[0].crash()  # only a tool that a worker has published has series
    with console_of(site) as console:
        browser = console()
        browser.get(f"/sign-in?token={console.made_token}")

        def figures():
            site.redis.client.delete(keys.PLANS_QUEUE)  # it has a doorbell from when the dead worker is missed
            site.redis.client.config_resetstat()
            pages = [browser.get(path) for path in ("/", "/?tenant=first", "/plans?tenant=first")]
            assert len(values(pages[1], "shown")) == len(listed(pages[2])) == 1
            sent = {name: one["calls"] for name, one in site.redis.client.info("commandstats").items() if "_z" in name}
            return sent, {(one.name, *one.labels.values()) for one in Scrape(console.service.metrics()).samples}

        add(site, ["first"])
        with_one = figures()
        add(site, [f"t{number}" for number in range(1000)])
        assert figures() == with_one and all(with_one)
        assert Scrape(console.service.metrics())("tool_calls_total", tool="t.write", outcome="error") == 1001
