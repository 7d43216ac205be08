import json
import re
import subprocess
from dataclasses import fields

import pytest

from harness.processes import wait_for
from throttle.formatting import short_span
from throttle.rules.quantities import parse_duration
from throttle.store.admin.snapshots import Explanation, HeldJob, QueueStatus, RuleStatus

KEYED = "keyed:leaky-bucket/h:user"
NASTY = "\x1b[2J\x9b31m\r\n\u202e[bold]x[/nope]:smile:"
SPELT_OUT = r"\u001b[2J\u009b31m\r\n\u202e[bold]x[/nope]:smile:"


def is_plain(output):
    return output.replace("\n", "").isprintable()


def test_json_has_the_snapshots_attribute_names(shop, hold):
    [result, _] = hold(("eu", 7), None)
    [status], [queue] = shop.json("status", "keyed"), shop.json("queues")
    jobs, explanation = shop.json("jobs", "keyed"), shop.json("explain", result.id)
    pairs = {RuleStatus: status, QueueStatus: queue, HeldJob: jobs[0], Explanation: explanation}
    for snapshot, found in pairs.items():
        assert list(found) == [field.name for field in fields(snapshot)]
    assert (status["name"], status["held"], status["paused"]) == (KEYED, 2, True)
    assert (queue["name"], queue["held"], queue["workers"]) == ("celery", 2, 1)
    assert [job["keys"] for job in jobs] == [{KEYED: ["eu", "7"]}, {KEYED: None}]
    assert (explanation["reason"], explanation["place"]) == ("paused", 1)


def test_tables_fit_80_columns_and_keep_every_name_whole(shop, hold):
    [result, *_] = hold("a", "a", "b")
    status = shop("status")
    assert "\nbilling.providers.acme." + "long" * 12 + "\n" in status
    assert re.search(rf"{KEYED}\s+1/h per key +3 +0 .* paused\n  task keyed paused until", status)
    details, jobs = shop("status", "keyed"), shop("jobs", "keyed")
    assert re.search(r"Busiest keys.*\na +2 +1/h.*\nb +1 +1/h", details)
    assert re.search(rf"{result.id} +1 .* celery +a\n  keyed \('a',\)", jobs)
    explanation, queues = shop("explain", f" {result.id}\n"), shop("queues")
    assert "It is paused" in explanation
    assert re.search(r"celery +3 +1 +no", queues)
    everything = status + details + jobs + explanation + queues + shop("check")
    assert max(map(len, everything.splitlines())) <= 80


def test_a_wide_terminal_gets_one_line_a_rule(shop):
    assert re.search(r"^shared +1/h +0 +0 ", shop("status", env={"COLUMNS": "200"}), re.M)


def test_jobs_narrows_by_key_and_limit(shop, hold):
    a, b, c = (result.id for result in hold("a", "b", "b"))
    assert [job["task_id"] for job in shop.json("jobs", "keyed", "--key", "b")] == [b, c]
    assert [job["task_id"] for job in shop.json("jobs", "keyed", "--limit", "1")] == [a]
    assert "Stopped at 2 jobs" in shop("jobs", "keyed", "--limit", "2")
    assert shop("jobs", "keyed", "--key", "c") == "No such jobs are held.\n"
    assert shop.json("jobs", "first") == []


def test_explain_fails_for_a_job_that_is_not_held(shop):
    assert "nobody is not held" in shop.error("explain", "nobody")
    assert shop("explain", "nobody", "--json", code=1).startswith("null\n")


def test_escape_codes_and_markup_stay_text(shop):
    project = shop.project
    project.throttler.pause("keyed", key=NASTY)
    project.module.keyed.apply_async([NASTY], task_id=NASTY)
    project.wait_held("keyed", 1)
    project.throttler.pause("first")
    project.module.first.apply_async(argsrepr=NASTY)  # On `keyed`, it would hide the keys.
    project.wait_held("first", 1)
    outputs = [
        shop("jobs", "first"),
        shop("override", "keyed", "2/h", "--key", NASTY),
        shop("status"),
        shop("status", "keyed"),
        shop("status", "keyed", "--json"),
        shop("jobs", "keyed"),
        shop("explain", NASTY),
        shop("pause", "keyed", "--key", NASTY),
        shop("purge", "keyed", "--key", NASTY, input="n\n", code=1),
        shop("cancel", NASTY),
        shop.error("cancel", NASTY),
        shop("queues", NASTY, code=2),
    ]
    for output in outputs:
        assert is_plain(output)
        assert SPELT_OUT in output
    odd_rule = r"\u001b]0;title\u0007[red]odd[/red]:smile:"
    assert odd_rule in shop("status")
    assert odd_rule in shop.error("override", "wide", "1/s")
    assert is_plain(shop.error("status", NASTY) + shop("status", f"--{NASTY}", code=2))


def test_colour_is_for_terminals_unless_turned_off(shop):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}
    assert "\x1b[" in shop("status", env=terminal)
    assert is_plain(shop("status", env=terminal, before=["--no-color"]))


def test_status_counts_held_jobs_with_all_workers_off(project, cli):
    proj = project.define("""
        @task
        @throttled("1/min")
        def send(n):
            record("send")
    """)
    worker = project.worker(pool="threads")
    results = [proj.send.delay(n) for n in range(20)]
    project.wait_records(1)
    project.wait_held("send", 19)
    worker.stop()

    process = project.celery("throttle", "status", "--json")
    assert process.popen.wait(60) == 0
    assert [(each["held"], each["running"]) for each in json.loads(process.output)] == [(19, 0)]
    status = cli("status")
    assert re.search(r"1/min +19 ", status)
    assert "Queue celery has 19 held jobs and no live worker." in status
    assert cli.json("explain", results[-1].id)["place"] == 19
    assert "no live worker" in cli("explain", results[-1].id)
    [fault] = [each for each in cli.json("check", code=1) if each["level"] == "fault"]
    assert (fault["name"], "-Q celery" in fault["fix"]) == ("workers", True)

    assert cli("requeue") == "Handed 19 jobs back to the broker.\n"
    assert project.held("send") == 0
    cli("check")
    project.define(
        """
        @task
        @throttled("1/min")
        def send(n):
            record("send")
        """,
        throttle_enabled=False,
    )
    project.worker(pool="threads")
    wait_for(lambda: len(project.records()) == 20, "the requeued jobs to run")


def test_tasks_in_included_modules_are_seen_and_their_prints_spare_the_json(project, cli):
    project.define("app.conf.include = ['more']")
    (project.folder / "more.py").write_text(
        "from celery import shared_task\nfrom throttle import throttled\nprint('hello')\n"
        "@shared_task\n@throttled('5/s')\ndef send(): ...\n"
    )
    command = cli.command("status", "--json")
    found = subprocess.run(command, cwd=project.folder, capture_output=True, check=True)
    assert [each["tasks"] for each in json.loads(found.stdout)] == [["more.send"]]


def test_an_app_with_no_rules_says_so(project, cli):
    project.define("")
    assert cli("status").startswith("No rules")
    assert cli.json("status") == []


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.24, "0.2s"), (9.96, "10s"), (59.6, "1m"), (3725, "1h2m"), (90_000, "1d1h")],
)
def test_a_span_is_short_and_can_be_typed_back(seconds, text):
    assert short_span(seconds) == text
    assert parse_duration(text, "span") == pytest.approx(seconds, rel=0.01, abs=0.05)
