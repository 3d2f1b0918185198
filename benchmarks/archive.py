"""How a search of the archive on PostgreSQL grows with the number of plans.

python benchmarks/archive.py
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psycopg

import planward
from planward.contracts.record import PlanFilter
from planward.store.archive.location import Location
from planward.store.archive.plans import Plans
from support.postgres import running_postgres
from support.processes import RedisServer

SIZES = (100_000, 1_000_000)
PAGE, ROUNDS = 50, 100
# Each with the number of plans on its first page. A rare value's plans are the oldest, and few at any size.
SEARCHES = {
    "correlation id, rare": ({"correlation_id": "order-7"}, 1),
    "correlation id, common": ({"correlation_id": "nightly"}, PAGE),
    "metadata, rare": ({"metadata": {"customer": "c3@example.com"}}, 5),
    "metadata, common": ({"metadata": {"channel": "web"}}, PAGE),
    "tenant, rare": ({"tenant": "tiny"}, 10),
    "tenant, common": ({"tenant": "t1"}, PAGE),
    "common tenant and rare metadata": ({"tenant": "t1", "metadata": {"customer": "c3@example.com"}}, 1),
    "nothing found": ({"correlation_id": "none"}, 0),
}
# The rows that `Plans.keep` would write, but for the journals and values, which no search reads.
FILL = """
CREATE TEMPORARY VIEW made AS SELECT
  1700000000000 + n * 1000::bigint AS submitted,
  'plan-' || n AS id,
  CASE WHEN n % 10 = 0 THEN 'nightly' ELSE 'order-' || n END AS correlation,
  CASE WHEN n <= 10 THEN 'tiny' ELSE 't' || n % 5 END AS tenant,
  'c' || n / 5 || '@example.com' AS customer,
  CASE WHEN n % 2 = 0 THEN 'web' ELSE 'shop' END AS channel
FROM generate_series(1, {size}) n;

INSERT INTO planward_plans (submitted, plan_id, changed, length, summary, decisions, words)
SELECT submitted, id::bytea, submitted, 5, json_build_object(
  'plan_id', id, 'status', 'success', 'submitted_at', to_timestamp(submitted / 1000), 'tenant', tenant,
  'correlation_id', correlation, 'metadata', json_build_object('customer', customer, 'channel', channel)
)::text::bytea, '[]', concat_ws(E'\\n', id, correlation, customer, channel)::bytea FROM made;

INSERT INTO planward_terms
SELECT encode(substr(sha256(('["' || term || '"]')::bytea), 1, 16), 'hex')::uuid, submitted, id::bytea
FROM made, unnest(ARRAY[
  'status", "success', 'tenant", "' || tenant, 'correlation_id", "' || correlation,
  'metadata", "customer", "' || customer, 'metadata", "channel", "' || channel
]) term;

ANALYZE;
"""


def client_of(redis_url, archive_url, size):
    Plans(Location(archive_url)).close()
    with psycopg.connect(archive_url) as connection:
        connection.execute(FILL.format(size=size))
    os.environ["PLANWARD_ARCHIVE_URL"] = archive_url
    return planward.Client(redis_url)


def milliseconds(client, filters, expected):
    began = time.perf_counter()
    found = client._service.record.page(PlanFilter.of(**filters), PAGE, None).items  # as the API and the console ask
    took = time.perf_counter() - began
    assert len(found) == expected, (filters, len(found))
    return took * 1000


def main():
    with running_postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        redis = RedisServer(folder)
        try:
            clients = [client_of(redis.url, postgres.new_schema(), size) for size in SIZES]
            print(f"{'median ms':34}", *(f"{size:>10,}" for size in SIZES), "     ratio")
            ratios = []
            for name, search in SEARCHES.items():
                # In turns, so that a busy machine slows both alike.
                rounds = [[milliseconds(client, *search) for client in clients] for _ in range(ROUNDS)]
                small, large = map(statistics.median, zip(*rounds, strict=True))
                ratios.append(large / small)
                print(f"{name:34} {small:10.1f} {large:10.1f} {ratios[-1]:10.2f}")
        finally:
            redis.crash()
    return max(ratios) <= 2


if __name__ == "__main__":
    sys.exit(0 if main() else "A search took more than twice as long.")
