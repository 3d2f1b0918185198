import pytest

from support import scripted
from support.scripted import drop, reply

pytestmark = pytest.mark.slow
server = scripted.server

TENANTS = 8
RESOLVER = """
import asyncio, planward

@planward.credentials("shop")
async def shop(ctx):
    await asyncio.sleep(3600 if ctx.tenant == "hung" else 0)
    return planward.Credentials(bearer=f"secret-of-{{ctx.tenant}}", base_url=f"{url}/{{ctx.tenant}}")
"""


def test_a_worker_keeps_tenants_credentials_apart_and_out_of_its_files(site, server):
    def echo(handler):
        reply(body={"echo": handler.headers["Authorization"]})(handler)

    def pay(tenant, **step):
        return site.submit({"id": "a", "tool": "shop.pay", **step}, tenant=tenant)

    site.write("resolving.py", RESOLVER.format(url=server.url))
    shop = {"auth": {"from": "shop"}, "tools": {"pay": {"request": "POST /pay"}}}
    site.start(workers=0)
    site.write(
        "planward.yaml",
        {"modules": ["resolving.py"], "http": {"shop": shop}, "tools": {"shop.pay": {"effect": "keyed"}}},
    )
    site.add_worker()
    server.script += [drop, *[echo] * TENANTS]
    hung, plans = pay("hung", retry=0, timeout="1s"), [pay(f"t{n}") for n in range(TENANTS)]
    assert all(site.ended(plan).steps["a"].output == {"echo": "Bearer [redacted]"} for plan in plans)
    assert "did not answer in time" in site.case(hung).error.message and site.case(hung).reason == "exhausted"
    assert {(seen.line, seen.headers["Authorization"]) for seen in server.seen} == {
        (f"POST /t{n}/pay", f"Bearer secret-of-t{n}") for n in range(TENANTS)
    }
    assert not any(b"secret-of-t" in file.read_bytes() for file in site.folder.rglob("*") if file.is_file())
