"""A rule under `AnyOf`, in the tab, the metrics and the command line."""

import re

import pytest
from playwright.sync_api import expect

from tests.cli.conftest import Terminal
from tests.flower.browsing import key_row, open_rule, stat


@pytest.fixture(scope="module")
def project(shared_project):
    """Each key has started one job. The other six start within two hours, four of them in `us`."""
    module = shared_project.define("""
        region = AnyOf("us", "eu", "ap")

        @task
        @throttled(LeakyBucket("1/h", key=region, limits={"us": "2/h"}, name="regions"))
        def ask():
            record("ask")
    """)
    shared_project.worker("-E", pool="threads")
    shared_project.last = [module.ask.delay() for _ in range(9)][-1]
    shared_project.wait_records(3, "ask")
    shared_project.wait_held("regions", 6)
    shared_project.throttler.pause("regions", key="ap")
    return shared_project


def test_the_tab_and_the_metrics_show_the_keys_and_the_backlog(site, page):
    card = open_rule(page, site, "regions")
    expect(stat(card, "outlook")).to_contain_text(re.compile(r"ends in about (1 h 5\d min|2 h)"))
    expect(key_row(page, "us")).to_contain_text("2/h")
    expect(key_row(page, "eu")).to_contain_text("1/h")
    expect(key_row(page, "ap")).to_contain_text(re.compile("paused", re.IGNORECASE))
    assert site.metric("throttle_held_jobs", rule="regions") == 6


def test_the_command_line_shows_the_keys_and_knows_a_slip(project):
    cli = Terminal(project)
    for command in "status", "keys":
        assert re.search(r"^\s*us\s+0\s+2/h", cli(command, "regions"), re.MULTILINE)
    assert "regions" in cli("explain", project.last.id)
    assert project.throttler.explain(project.last.id).starts_in == pytest.approx(7200, rel=0.1)
    assert "mistyped" not in cli("override", "regions", "1/h", "--key", "eu")
    assert "Did you mean eu?" in cli("override", "regions", "1/h", "--key", "EU")
