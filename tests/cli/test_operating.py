"""Forecasts, keys, the record of changes, and the controls that keep or forget state."""

import re
from getpass import getuser

import pytest

from harness.processes import wait_for


def words(output):
    return " ".join(output.split())


@pytest.mark.parametrize(("command", "noun"), [("resume", "pause"), ("clear-override", "override")])
@pytest.mark.parametrize(
    ("options", "answer", "is_kept"),
    [
        ([], None, True),
        (["--all-keys"], None, False),
        (["--keep-keys"], None, True),
        ([], "n\n", True),
        ([], "\n", True),
        ([], "y\n", False),
        (["--all-keys"], "", False),
    ],
)
def test_single_keys_controls_never_end_in_silence(
    shop, monkeypatch, command, noun, options, answer, is_kept
):
    """With no `answer` it is a script, and otherwise a person at a terminal."""
    monkeypatch.setattr("throttle.cli.steering.is_at_terminal", lambda: answer is not None)
    throttler = shop.project.throttler
    for key in ({}, {"key": "a"}, {"key": "b"}):
        throttler.override("keyed", "2/h", **key)
        throttler.pause("keyed", **key)
    said = shop(command, "keyed", *options, input=answer)
    assert (f"also has 2 {noun}s" in said) == bool(answer)
    assert (f"ended 2 {noun}s" in said) != is_kept
    assert (f"Kept 2 {noun}s" in said) == is_kept
    left = shop.json("status", "keyed")[0][f"{noun}s"]
    assert sorted(each["key"] for each in left) == (["a", "b"] if is_kept else [])


def test_keep_keys_is_refused_with_a_key(shop):
    assert "without a key" in shop("resume", "keyed", "--key", "a", "--keep-keys", code=2)


def test_keys_come_in_pages_that_say_how_to_go_on(shop, hold):
    hold("x y", "x y", None, "z")
    shop("override", "keyed", "5/h", "--key", "zed")
    assert shop("keys", "keyed", "--limit", "1").endswith("add --after null\n")
    page = shop("keys", "keyed", "--after", "null", "--limit", "1")
    assert '"x y" 2 1/h paused' in words(page)
    assert page.endswith("""add --after '"x y"'\n""")
    assert [each["key"] for each in shop.json("keys", "keyed", "--after", '"x y"')] == ["zed", "z"]
    assert "zed 0 5/h paused, overridden until cleared" in words(
        shop("keys", "keyed", "--match", "ze")
    )
    assert shop("keys", "keyed", "--match", "q").startswith("No such keys")


def test_a_forecast_names_its_rule_or_why_there_is_no_end(shop, hold):
    shop("reset", "keyed")
    hold("a", "a", "a")
    assert "the pause has no end" in shop("forecast", "keyed")
    shop("resume", "keyed")
    shop.project.wait_held("keyed", 2)
    [status] = shop.json("status", "keyed")
    said = words(shop("forecast", "keyed"))
    ends = r"Ends in about (1h5\dm|2h), at \S+, if no more arrive"
    assert re.match(rf"Jobs 2 {ends} Set by {status['name']}$", said)
    more = shop.json("forecast", "keyed", "--key", "a", "--add", "1")
    assert (more["jobs"], more["ends_in"]) == (3, pytest.approx(3 * 3600, rel=0.03))
    faster = shop.json("forecast", "keyed", "--limit", "4/h")
    assert faster["ends_in"] == pytest.approx(1800, rel=0.05)
    assert shop.json("status", "keyed")[0]["limit"] == "1/h"


def test_reset_frees_one_keys_quota(shop, hold):
    shop("reset", "keyed")
    results = hold("a", "a", "b", "b")
    shop("resume", "keyed")
    shop.project.wait_held("keyed", 2)
    assert shop("reset", "keyed", "--key", "a").startswith("Reset key a of ")
    results[1].get(30)
    assert [each["key"] for each in shop.json("keys", "keyed")] == ["b"]
    assert "Did you mean b?" in shop("reset", "keyed", "--key", "B")


def test_enforce_off_lets_the_backlog_flow_and_is_recorded(shop, hold):
    results = hold("a", "a", "a")
    shop("resume", "keyed")
    try:
        assert "is not enforced" in shop("enforce", "keyed", "--off")
        assert [result.get(30) for result in results] == [None] * 3
        assert "not enforced: it would have held" in shop("status")
    finally:
        assert "is enforced, at 1/h" in shop("enforce", "keyed")
    assert "not enforced" not in shop("status")
    details = [each["detail"] for each in shop.json("changes", "keyed", "--limit", "2")]
    assert details == ["from off to on", "from on to off"]


def test_changes_say_who_did_what_and_the_value_before(shop):
    shop("override", "keyed", "5/h", "--key", "a b", "--for", "5m")
    shop("pause", "first")
    newest, before = shop.json("changes", "--limit", "2")
    assert (newest["action"], newest["target"], newest["all_keys"]) == ("pause", "first", True)
    assert before["by"].startswith(f"{getuser()}@")
    said = shop("changes", "keyed", "--limit", "1")
    assert 'key "a b": from 1/h to 5/h for 5 min' in words(said)


def test_a_control_warns_of_what_may_be_a_slip(shop, hold):
    hold("acme")
    assert "Did you mean acme?" in shop("pause", "keyed", "--key", "acne")
    assert "replaces a pause with no end" in shop("pause", "keyed", "--for", "1h")


def test_status_shows_a_followed_quota_that_binds(project, cli):
    rule = project.define('api = LeakyBucket("100/s", name="api")').api
    with project.throttler.acquire(rule):
        assert cli.json("status", "api")[0]["quota"] is None
        rule.follow({"RateLimit": '"day";r=3;t=40000'})
    assert 'quota "day" has 3 left, and resets in 11 h' in cli("status")
    assert cli.json("status", "api")[0]["quota"]["remaining"] == 3


def test_status_and_check_name_both_sides_of_a_disagreement(project, cli):
    source = '@task\n@throttled(LeakyBucket("{}", name="api"))\ndef send(): ...'
    for rate, host in (("1/s", "production"), ("100/s", "staging")):
        project.define(source.format(rate), throttle_host=host)
        project.worker(pool="threads")
    wait_for(lambda: project.throttler.status("api")[0].disagreement, "both workers to join")
    for said in (words(cli("status")), words(cli("check"))):
        assert "LeakyBucket 1/s on 1 worker (production)" in said
        assert "LeakyBucket 100/s on 1 worker (staging)" in said


def test_an_override_keeps_its_end_and_a_keys_changes_come_in_pages(shop):
    key = ("--key", "paged")
    shop("override", "keyed", "5/h", *key, "--for", "30h")
    assert "for 1d" in shop("override", "keyed", "6/h", *key, "--keep-end")
    assert "and has no end" in shop("override", "keyed", "7/h", *key)
    shop("pause", "keyed")
    *_, option, number = shop("changes", "keyed", *key, "--limit", "2").split()
    [oldest] = shop.json("changes", "keyed", *key, option, number)
    assert oldest["detail"].startswith("from 1/h to 5/h")


def test_explain_gives_the_state_of_a_job_that_has_left(shop, hold):
    [job] = hold("a")
    shop("cancel", job.id)
    assert "Its state is REVOKED" in shop.error("explain", job.id)
