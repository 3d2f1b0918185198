"""How long the console's inbox takes to open, with few open cases and with many.

    python benchmarks/inbox.py opening

Two installations each have a Redis, and a worker that escalates real plans: approvals of two tools, and questions.
With the workers stopped, a signed-in client asks the two servers for the inbox by turns. The figures are medians. It
fails if the full inbox takes more than twice as long.
"""

import re
import statistics
import time
from contextlib import closing

import scenarios

from planward.store.redis import queries
from support.console import sign_in
from support.deployment import Deployment, send
from support.processes import RedisServer, until
from support.web import PRINCIPALS, Server, client_of

RULES = [{"name": "every transfer", "tool": "bank.send*", "then": "require_approval"}]
WARM_UP = 20


def filled(site, cases):
    """A reviewer's client of a console that has this many open cases."""
    site.start(redis=RedisServer(site.folder / "redis", "--appendonly", "no"), principals=PRINCIPALS, rules=RULES)
    steps = [send("pay"), send("pay", "bank.send_keyed"), {"tool": "py.ask", "args": {"data": "Which account?"}}]
    with client_of(site, "billing") as client:
        for number in range(cases):
            client.submit({"plan_id": f"order-{number}", "steps": [steps[number % len(steps)]]})
    until(lambda: sum(queries.groups(site.connection).values()) == cases, timeout=60 + cases)
    site.workers[0].crash()
    reviewer = sign_in(Server(site).as_(), "rita")
    assert re.search(rf"\b{cases:,} open escalations", reviewer.get("/").text)
    return reviewer


def milliseconds(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def opening(site, options):
    (site.folder / "other").mkdir()
    with closing(Deployment(site.folder / "other", site.bank)) as other:
        clients = filled(site, options.few), filled(other, options.many)
        rounds = [[milliseconds(client, "/") for client in clients] for _ in range(WARM_UP + options.rounds)]
    few, many = map(statistics.median, zip(*rounds[WARM_UP:], strict=True))
    figures = {f"ms_with_{options.few}": round(few, 1), f"ms_with_{options.many}": round(many, 1)}
    return figures | {"ratio": round(many / few, 2)}, many > 2 * few


if __name__ == "__main__":
    raise SystemExit(scenarios.main(__doc__, [opening], few=100, many=10_000, rounds=200))
