import re
import time

import pytest

from harness.processes import free_port, wait_for
from tests.support.project import most_within


def rule(shop, target):
    [status] = shop.project.throttler.status(target)
    return status


def test_pause_holds_one_key_until_it_is_resumed(shop):
    send = shop.project.module.keyed
    assert "Paused key 7 of keyed for 10m." in shop("pause", "keyed", "--key", "7", "--for", "10m")
    [pause] = rule(shop, "keyed").pauses
    assert (pause.key, 400 < pause.remaining <= 600) == ("7", True)
    held, free = send.delay(7), send.delay(8)
    free.get(timeout=60)
    assert shop.json("explain", held.id)["reason"] == "paused"
    assert shop("resume", "keyed", "--key", "7") == "Resumed key 7 of keyed.\n"
    held.get(timeout=60)


@pytest.mark.parametrize(
    ("options", "key", "shown"),
    [
        (["--key-json", "null"], None, "null"),
        (["--key", "null"], "null", '"null"'),
        (["--key", ""], "", '""'),
        (["--key", "-5"], "-5", "-5"),
        (["--key", "Zoë"], "Zoë", "Zoë"),
        (["--key-json", '["eu", [7.0, null]]'], ("eu", ("7", None)), '["eu", ["7", null]]'),
    ],
)
def test_every_kind_of_key_can_be_named(shop, options, key, shown):
    output = shop("pause", "keyed", *options)
    assert f"Paused key {shown} of keyed until resumed." in output
    assert "no job with this key is held" in output
    assert [(each.all_keys, each.key) for each in rule(shop, "keyed").pauses] == [(False, key)]


def test_resume_names_the_pauses_that_still_hold_these_jobs(shop):
    shop("pause", "shared")
    shop("pause", "second")
    assert shop("resume", "first").splitlines()[1:] == [
        "Warning: shared still has a pause: paused until resumed."
    ]
    assert shop("resume", "shared").splitlines()[1:] == [
        "Warning: second still has a pause: paused until resumed."
    ]
    shop("pause", "keyed")
    assert "Warning: keyed still has a pause" in shop("resume", "keyed", "--key", "7")


def test_a_glob_pauses_with_a_reason_that_status_and_explain_show(shop):
    output = shop("pause", "key*", "--reason", "Ticket 7\x1b[2J")
    assert output == "Paused key* until resumed.\nThat is keyed.\n"
    held = shop.project.module.keyed.delay("glob")
    shop.project.wait_held("keyed", 1)
    for shown in (shop("status", "k*"), shop("explain", held.id)):
        assert re.search(r"by \S+@\S+ since 2\S+ \S+ UTC: Ticket 7\\u001b", " ".join(shown.split()))
    assert shop("resume", "*").startswith("Resumed *.\nThat is ")
    held.get(timeout=60)


def test_set_limit(shop):
    output = shop("set-limit", "keyed", "50 per second", "--key", "7")
    assert re.fullmatch(
        r"The limit for key 7 of keyed\S* is now 50/s, set for this key\.\n", output
    )
    assert "a limit is set for 1 key" in shop("status", "keyed")
    shop("override", "keyed", "unlimited")
    assert "It will be 9/s when that ends." in shop("set-limit", "keyed", "9/s", "--key", "7")
    assert "set to 9/s" in shop("keys", "keyed")
    shop("set-limit", "keyed", "none", "--key", "7")
    assert shop.json("keys", "keyed") == []


def test_override_and_clear_override(shop):
    bucket = "billing.providers.acme." + "long" * 12
    output = shop("override", bucket, "5 per second", "--burst", "1,000", "--for", "1h")
    assert "from 30000/min, burst 30000 to 5/s, burst 1000 for 1h." in output
    assert rule(shop, bucket).limit == "5/s, burst 1000"
    assert 3000 < rule(shop, bucket).overrides[0].remaining <= 3600
    assert "to 9 at once" in shop("override", "second:concurrency", "9")
    assert "overridden from 3 at once to 9 at once until cleared" in shop("status")
    shop("override", "keyed", "2/h")
    shop("override", "keyed", "3/h", "--key", "7")
    assert shop("clear-override", "keyed", "--key", "7").endswith("is now 2/h.\n")
    assert shop("clear-override", "keyed").endswith("is now 1/h.\n")
    assert rule(shop, "keyed").overrides == []


def test_an_override_sets_the_pace_at_once_and_after_every_process_restarts(
    own_redis, project, cli
):
    proj = project.define(
        """
        @task
        @throttled(LeakyBucket("1/s", margin=0))
        def send():
            record("send")
        """,
        broker_url=own_redis.url,
        result_backend=None,
    )

    def check_pace(since):
        def starts():
            return [each for each in project.records() if each.time > since]

        # The declared limit allows two starts in 1.5 s at most.
        wait_for(lambda: most_within(starts(), 1.5) >= 6, "the new pace")
        assert most_within(starts(), 1) <= 10 + 3

    project.throttler.pause("send")
    worker = project.worker(pool="threads")
    for _ in range(100):
        proj.send.delay()
    project.wait_held("send", 100)
    cli("resume", "send")
    project.wait_records(2)
    cli("override", "send", "10/s")
    check_pace(time.time())

    worker.stop()
    own_redis.kill()
    own_redis.start()
    restart = time.time()
    project.worker(pool="threads")
    check_pace(restart)
    assert [(each["limit"], each["declared_limit"]) for each in cli.json("status")] == [
        ("10/s", "1/s")
    ]


def test_cancel_revokes_one_job(shop, hold):
    gone, kept = hold("a", "a")
    assert shop("cancel", gone.id) == f"Cancelled {gone.id}.\n"
    assert (gone.state, kept.state, rule(shop, "keyed").held) == ("REVOKED", "PENDING", 1)
    assert "is not held" in shop.error("cancel", gone.id)


def test_purge_asks_first(shop, hold):
    results = hold("a", "a", "b")
    for answer in ("n\n", "\n", ""):
        output = shop("purge", "keyed", input=answer, code=1)
        assert "Revoke 3 held jobs of keyed?" in output
        assert "Nothing was purged" in output
    assert rule(shop, "keyed").held == 3
    output = shop("purge", "keyed", "--key", "a", input="y\n")
    assert "Revoke 2 held jobs of key a of keyed?" in output
    assert [each.state for each in results] == ["REVOKED", "REVOKED", "PENDING"]
    assert shop("purge", "keyed", "--force") == "Purged 1 job of keyed.\n"
    assert shop("purge", "keyed") == "No jobs are held for keyed.\n"


def test_requeue_warns_of_workers_that_still_throttle_and_both_show_progress(shop, hold):
    hold(*["a"] * 60)
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    output = shop("requeue", "keyed", env=terminal)
    assert "Warning: live workers still throttle queue celery" in output
    assert re.search(r"Requeuing.*60/60.*Handed 60 jobs back", output, re.S)
    shop.project.wait_held("keyed", 60)
    assert re.search(r"Purging.*60/60.*Purged 60", shop("purge", "keyed", "-f", env=terminal), re.S)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pause", "kyed"], "Did you mean 'keyed'?"),
        (["top", "kyed"], "Did you mean 'keyed'?"),
        (["purge", "kyed", "--force"], "Did you mean 'keyed'?"),
        (["pause", "first", "--key", "7"], "first has no key"),
        (["pause", "keyed", "--key", "7", "--key", "8"], "one key at a time"),
        (["pause", "keyed", "--key-json", "eu,7"], "--key-json 'eu,7' is not a key"),
        (["pause", "keyed", "--key-json", "{}"], "is not a key"),
        (["pause", "keyed", "--for", "soon"], "--for='soon' is not a duration"),
        (["pause", "keyed", "--for", "0"], "--for must be longer than 0"),
        (["override", "keyed", "50"], "'50' is not a rate"),
        (["override", "keyed", "5/s", "--burst", "9"], "only for a TokenBucket"),
        (["override", "second", "5/s"], "second has 2 rules"),
        (["pause", "keyed", "--key", "  "], "The key is blank"),
        (["reset", "second"], "second has 2 rules"),
        (["enforce", "second", "--off"], "second has 2 rules"),
        (["forecast", "keyed", "--add", "-1"], "--add="),
        (["forecast", "keyed", "--limit", "fast"], "'fast' is not a rate"),
        (["keys", "keyed", "--after", "[1,"], "--after '[1,' is not a key"),
        (["changes", "kyed"], "Did you mean 'keyed'?"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(shop, arguments, message):
    assert message in shop.error(*arguments)
    assert not any(each.pauses or each.overrides for each in shop.project.throttler.status())


def test_a_store_that_is_down_gets_one_line_without_its_password(project, cli):
    port = free_port()
    project.define("", throttle_url=f"redis://:hunter2@127.0.0.1:{port}/0")
    for arguments in ("status", "queues", "explain x", "cancel x", "purge x -f", "requeue"):
        line = cli.error(*arguments.split())
        assert f"127.0.0.1:{port}/0 is unavailable" in line
        assert "hunter2" not in line


def test_a_broker_or_backend_that_is_down_gets_one_line(shop, hold, project, cli):
    first, *_ = hold("a", "b", "c")
    down, theirs = f"redis://:hunter2@127.0.0.1:{free_port()}/0", shop.project.settings
    project.define(
        "",
        throttle_url=theirs["broker_url"],
        broker_transport_options={**theirs["broker_transport_options"], "max_retries": 0},
        broker_url=down,
        result_backend=down,
    )
    requeue = cli("requeue", "keyed", code=1).splitlines()[-1]
    assert "The broker failed" in requeue
    assert rule(shop, "keyed").held == 3
    cancel, purge = cli.error("cancel", first.id), cli.error("purge", "keyed", "--force")
    assert "the result backend did not record that" in cancel
    assert "The result backend failed" in purge
    assert "hunter2" not in requeue + cancel + purge
