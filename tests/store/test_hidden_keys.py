"""Hidden keys in what `Throttler` reports and takes, and in selectors' errors."""

import re
import traceback

import pytest
from celery import Celery

from tests.support.world import make_plan
from throttle import Header, InvalidJob, InvalidRule, LeakyBucket, RateLimited, SlidingLog
from throttle.client import hiding
from throttle.jobs.stamps import HEADER, Stamp
from throttle.rules.hiding import hides_arguments
from throttle.store.admin.hiding import hide, name_limiters

SECRET = "sk-live-4242"
MARKED = {HEADER: str(Stamp(1, "machine", hides_arguments=True))}


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    """Each digest must be looked up, as it is by a new command."""
    monkeypatch.setattr(hiding, "MOST_REMEMBERED", 0)


def secret_rule(rate="1/h", **options):
    return LeakyBucket(rate, key="token", name="api", show_keys=False, **options)


def test_no_snapshot_has_the_key_and_controls_take_its_digest(world):
    world.task("sync", secret_rule(), LeakyBucket("9/s", name="plain"))
    job, tool = world.send("sync", 4, token=SECRET), world.throttler
    world.run(1)
    [listed] = tool.keys("api")
    digest = listed.key
    assert re.fullmatch("hidden:[0-9a-f]{12}", digest)
    assert tool.explain(job.id).key == digest
    assert name_limiters(world.store, ["api"], {"api": SECRET}) == [f"api (key '{digest}')"]

    tool.pause("sync", key=digest)
    tool.override("api", "2/h", key=SECRET)
    [listed] = tool.keys("api")
    assert (listed.key, listed.paused, listed.limit) == (digest, True, "2/h")
    assert tool.forecast("api", key=digest).jobs == len(tool.jobs("api", key=digest)) == 3
    seen = tool.status(), listed, tool.keys("plain"), tool.jobs("sync"), tool.changes()
    assert SECRET not in repr(seen)
    assert tool.resume("sync", key=SECRET) == tool.clear_override("api", key=digest) == 1
    assert tool.purge("api", key=digest) == 3


def test_a_digest_is_found_for_a_key_that_has_only_spent(world):
    world.task("sync", secret_rule())
    world.send("sync", token=SECRET)
    hide(world.store)
    [name] = name_limiters(world.store, ["api"], {"api": SECRET})
    world.throttler.reset("api", key=name.split("'")[1])
    assert world.send("sync", token=SECRET).starts == [0]
    with pytest.raises(InvalidRule, match="stands for no key"):
        world.throttler.pause("api", key="hidden:0123456789ab")


def test_pages_go_by_digest_and_a_keys_start_matches_nothing(world):
    world.task("sync", secret_rule())
    tool = world.throttler
    tool.pause("api")
    world.send_each("sync", [{"token": f"{SECRET}{n}"} for n in range(7)])
    first = tool.keys("api", limit=4)
    digests = [each.key for each in first + tool.keys("api", after=first[-1])]
    assert digests == sorted(set(digests))
    assert len(digests) == 7
    assert tool.keys("api", match=SECRET) == []
    assert len(tool.keys("api", match=f"{SECRET}3")) == 1
    assert [each.key for each in tool.keys("api", match=digests[2][:15])] == [digests[2]]


def test_a_change_stays_hidden_when_its_rule_has_gone(world):
    world.task("sync", secret_rule())
    world.throttler.reset("api", key=SECRET)
    world.task("sync", LeakyBucket("1/h"))
    assert "api" not in [each.name for each in world.throttler.status()]
    assert SECRET not in repr(world.throttler.changes())


@pytest.mark.parametrize(("show_keys", "is_shown"), [(None, False), (True, True)])
def test_a_rule_that_is_new_on_a_marked_task(world, show_keys, is_shown):
    hide(world.store, ["task|sync"])
    world.task("sync", LeakyBucket("1/h", key="token", show_keys=show_keys))
    world.throttler.pause("sync", key=SECRET)
    assert (SECRET in repr(world.throttler.status())) == is_shown
    assert (SECRET in repr(world.throttler.changes())) == is_shown


def test_refusals_have_the_digest(world):
    rule = secret_rule(max_waiting=1)
    world.task("sync", rule)
    refused = world.send("sync", 3, token=SECRET)
    [listed] = world.throttler.keys("api")
    assert listed.key in str(refused.discard.error)
    with pytest.raises(RateLimited, match=listed.key):
        world.caller(rule, token=SECRET).ask(0, 0)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"key": lambda token: int(token)}, "ValueError at .*test_hidden_keys.py"),
        ({"key": lambda token: {token: 1}}, "gave a dict"),
        ({"key": lambda token: exit(token)}, "SystemExit"),
        ({"key": "other"}, "lacks the argument 'other'"),
        ({"cost": "token"}, "gave a str"),
        ({"key": "token", "sized_by": "token"}, "gave a str"),
    ],
)
@pytest.mark.parametrize(("show_keys", "headers"), [(None, MARKED), (False, {})])
def test_a_selectors_error_quotes_no_hidden_value(options, said, show_keys, headers):
    plan = make_plan("sync", SlidingLog("5/s", show_keys=show_keys, **options))
    with pytest.raises(InvalidJob, match=said) as caught:
        plan.place("q", 0, (), {"token": SECRET}, headers)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_only_keys_from_arguments_are_marked():
    keys = ["token", Header("region"), ("token", Header("region")), None]
    plan = make_plan("sync", *(LeakyBucket("5/s", key=key) for key in keys))
    for headers, expected in ((MARKED, [True, False, True, False]), ({}, [False] * 4)):
        demands = plan.throttled.examine((), {"token": SECRET}, headers)[0]
        assert [each.hides for each in demands] == expected


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["it's é\n"],
        ["x" * 5000, "y"],
        [{"a": [[["deep"]]]}],
        [["a", "b"], 7],
        [list("ab") * 900],
    ],
)
def test_an_unstamped_request_is_hidden_only_if_its_text_leaves_a_value_out(args):
    with Celery(set_as_current=False) as app:
        headers = app.amqp.as_task_v2("id", "name", args, {"token": SECRET}).headers
    request = {**headers, "args": args, "kwargs": {"token": SECRET}}
    assert not hides_arguments(request)
    assert hides_arguments(request | {"kwargsrepr": "{'token': 'sk-***'}"})


def test_show_keys_is_no_text():
    with pytest.raises(InvalidRule, match="True, False or None"):
        LeakyBucket("1/s", key="token", show_keys="no")
