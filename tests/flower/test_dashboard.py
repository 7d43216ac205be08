"""The Grafana dashboard and the documented alerts, on a real Prometheus that scrapes Flower."""

import json
import re
import shutil
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from harness.processes import Process, free_port, is_listening, wait_for
from tests.flower.sites import Site

DOCS = Path(__file__).parents[2] / "docs"
DASHBOARD = json.loads((DOCS / "grafana.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
MANUAL = (DOCS / "guides" / "production.md").read_text()
[ALERTS] = re.findall(r"```yaml\n(groups:.*?)```", MANUAL, re.DOTALL)


class Prometheus:
    """It scrapes the one Flower under two job names, as it would two Flowers."""

    def __init__(self, folder, site):
        program = shutil.which("prometheus")
        assert program, "These tests need Prometheus on PATH."
        target = {"static_configs": [{"targets": [f"127.0.0.1:{site.port}"]}]}
        config = {
            "global": {"scrape_interval": "2s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": name, **target} for name in ("one", "two")],
        }
        (folder / "alerts.yml").write_text(ALERTS)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.port = free_port()
        command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address=127.0.0.1:{self.port}")
        self.process = Process(command, folder / "prometheus.log", cwd=folder)

    def get(self, path, **query):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            response = connection.getresponse()
            if response.status == 503:  # It is still starting.
                return {"result": []}
            answer = json.load(response)
        finally:
            connection.close()
        assert answer["status"] == "success", answer
        return answer["data"]

    def values(self, expression, rule=".+"):
        expression = expression.replace("$rule", rule).replace("$__rate_interval", "5m")
        # A scrape that timed out on a busy machine leaves a gap until the next.
        found = wait_for(lambda: self.get("query", query=expression)["result"], expression)
        return [float(each["value"][1]) for each in found]


@pytest.fixture(scope="module")
def prometheus(shared_project, tmp_path_factory):
    module = shared_project.define("""
        @task
        @throttled(LeakyBucket("1/day", name="mail"), Concurrency(9, name="slots"))
        def send(): ...

        @task
        @throttled(LeakyBucket("1/h", name="trial", enforce=False))
        def sync(): ...
    """)
    site = Site(shared_project)
    made = Prometheus(tmp_path_factory.mktemp("prometheus"), site)
    shared_project.processes.append(made.process)
    shared_project.worker(pool="threads")
    for _ in range(4):
        module.send.delay()
        module.sync.delay()
    made.process.wait_until(lambda: is_listening(made.port), "Prometheus listened")
    made.values('count(throttle_held_jobs{rule="mail"} == 3) == 2')
    return made


def test_each_query_finds_series_and_counts_two_flowers_once(prometheus):
    for panel in PANELS.values():
        for target in panel["targets"]:
            assert prometheus.values(target["expr"])

    def shown(title, rule=".+", index=0):
        return prometheus.values(PANELS[title]["targets"][index]["expr"], rule)

    assert shown("Store") == [1]
    assert shown("Held jobs") == shown("Held jobs by rule", "mail") == [3]
    assert shown("Running jobs", "slots", 1) == [9]
    assert shown("Time to drain", "mail") == [pytest.approx(3 * 86400, rel=0.01)]
    assert shown("Backlogs with no end") == [0]


def test_the_rule_picker_lists_the_rules(prometheus):
    picker = DASHBOARD["templating"]["list"][1]["query"]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", picker).groups()
    found = prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert found == ["mail", "slots", "trial"]


def test_the_documented_alerts_load_and_name_real_series(prometheus):
    [group] = prometheus.get("rules")["groups"]
    assert len(group["rules"]) == ALERTS.count("- alert:")
    assert set(re.findall(r"throttle_\w+", ALERTS)) <= set(prometheus.get("label/__name__/values"))
