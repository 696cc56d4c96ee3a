import base64
import json
import re
import shutil
from collections import defaultdict

import yaml
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.support.audio import speechlike
from tests.support.gateway import wait_for
from tests.support.shared import ROOT
from tests.support.upstream import polite

FOLDER = ROOT / "deploy" / "monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def test_prometheus_accepts_its_configuration(tool, tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "metrics-key").write_text("none")  # Compose provides it
    printed = tool("promtool", "check", "config", tmp_path / "prometheus.yml")
    assert f"{len(RULES)} rules found" in printed


def test_each_alert_fires_when_it_should(tool):
    cases = FOLDER / "alerts.test.yml"
    tool("promtool", "test", "rules", cases)
    checks = [c for t in yaml.safe_load(cases.read_text())["tests"] for c in t["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


def test_the_dashboards_queries_are_valid(tool, tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in PANEL_QUERIES]
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(queries)]
    path = tmp_path / "rules.yml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in tool("promtool", "check", "rules", path)


def test_every_metric_and_label_that_they_name_is_served(serve, upstream, redis_server):
    def fails_once(call):
        return web.Response(status=503) if len(upstream.calls) == 1 else polite(call)

    upstream.answer = fails_once
    gateway = serve(upstream=upstream.url, provider="openai-compatible", redis_url=redis_server.url)
    clip = {"data": base64.b64encode(speechlike(40)).decode(), "format": "wav"}
    gateway.chat([{"type": "input_audio", "input_audio": clip}], top_k=5).raise_for_status()
    gateway.chat(stream=True).raise_for_status()
    wait_for(lambda: "earpiece_redis_up" in served(gateway), what="the state of Redis")
    series = served(gateway)
    for query in PANEL_QUERIES + [rule["expr"] for rule in RULES]:
        for metric in re.findall(r"earpiece_\w+", query):
            assert metric in series, query
            labels = {label for label, _ in series[metric]}
            assert labels_in(query) - {"instance"} <= labels, query
    assert ("kind", "dropped") in series["earpiece_changes_total"]
    assert ("status", "200") in series["earpiece_requests_total"]


def served(gateway):
    """Each metric's (label, value) pairs."""
    series = defaultdict(set)
    for family in text_string_to_metric_families(gateway.http.get("/metrics").text):
        for sample in family.samples:
            series[sample.name] |= sample.labels.items()
    return series


def labels_in(query):
    grouped = ",".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", query))
    return {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)=~?"', query)}
