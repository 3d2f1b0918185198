"""The rules under promtool, and the rules and the dashboard in a real Prometheus that scrapes real workers."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from ruamel.yaml import YAML

from support.bank import LOST_REPLY, refusal
from support.deployment import balance, send
from support.pages import blocks_of
from support.processes import free_port, required_program, until
from support.scraping import fetch

CONFIG = Path(__file__).parents[2] / "config"
CASES = Path(__file__).with_name("alert_cases.yml")
load = YAML(typ="safe", pure=True).load
RULES = [rule for group in load(CONFIG / "alerts.yml")["groups"] for rule in group["rules"]]


def promtool(*words, **options):
    done = subprocess.run([required_program("promtool"), *words], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)
    page = (CONFIG.parent / "docs/reference/metrics.md").read_text()
    for rule in filter(lambda rule: "alert" in rule, RULES):
        assert f'alertname="{rule["alert"]}"' in CASES.read_text()
        assert f"| `{rule['alert']}` | {rule['labels']['severity']} |" in page
        assert rule["annotations"].keys() == {"summary", "action"}


def test_every_query_runs_on_series_that_workers_export(site, bank):
    program, port, exporters = required_program("prometheus"), free_port(), [free_port(), free_port()]
    [settings, scraping] = map(load, blocks_of("reference/metrics.md", "yaml"))
    tools = {"bank.balance": settings["tools"]["bank.*"], "bank.send": {"breaker": {"failures": 1, "cooldown": "1h"}}}
    tools["bank.balance"]["breaker"] = {"failures": 100}
    site.start(workers=0, tools=tools, memory_watermark="1GB")
    for exporter in exporters:
        site.add_worker("--metrics-port", str(exporter))
    site.await_workers(2)
    scraping["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    scraping["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{one}" for one in exporters]}]
    site.write("alerts.yml", (CONFIG / "alerts.yml").read_text())
    site.spawn(
        program,
        "--config.file",
        site.write("prometheus.yml", scraping),
        f"--web.listen-address=127.0.0.1:{port}",
        "--storage.tsdb.path=tsdb",
    )

    def ask(path, **parameters):
        return json.loads(fetch(port, f"/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def values(query):
        for name, value in {"$job": "planward", "$tool": ".+", "$__rate_interval": "5m", "$__range": "6h"}.items():
            query = query.replace(name, value)
        return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

    def has_seen_zero():
        with suppress(OSError):
            return values("planward:slo_bad_calls_total") == [0, 0] and values("count(planward_workers)") == [2]
        return False

    until(has_seen_zero, 60)
    for ref in "abcdef":
        bank.plan("balance", ref, refusal(503))
    bank.plan("send", "g", LOST_REPLY)
    assert site.run(*map(balance, "abcdef"), send("g")).status == "escalated"
    promtool("check", "metrics", input=fetch(exporters[0]))

    # Two workers export each count, and it is there once.
    until(lambda: values('planward:slo_calls_total{objective="errors"}') == [12])
    [alert] = until(lambda: [one for one in ask("alerts")["alerts"] if "Fast" in one["labels"]["alertname"]])
    assert alert["annotations"]["summary"] == "bank.balance is far outside its errors objective."
    assert {rule["health"] for group in ask("rules")["groups"] for rule in group["rules"]} == {"ok"}

    dashboard = json.loads((CONFIG / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    for query in panels:
        assert until(lambda query=query: values(query)), query
    queries = [*panels, *(rule["expr"] for rule in RULES), *(one["query"] for one in dashboard["templating"]["list"])]
    assert set(re.findall(r"planward[_:][\w:]+", " ".join(queries))) <= set(ask("label/__name__/values"))
    grouped_by = {
        label for found in re.findall(r"(?:by|on) \((.*?)\)", " ".join(queries)) for label in found.split(", ")
    }
    assert grouped_by <= set(ask("labels"))
