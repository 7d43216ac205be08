"""Whatever happens, in whatever order, the store's invariants hold and no job is stranded."""

import pytest

from tests.store.stories import Story

QUICK_SEEDS = 1  # tests/long has more.


def check_story(server, seed):
    server.client.flushall()  # Each check scans all keys.
    story = Story(server.url, seed)
    for step in range(50):
        story.step()
        assert story.faults() == [], f"after step {step}"
    story.end()
    assert (story.unfinished(), story.faults(), story.notices_of_repair()) == ([], [], [])
    assert {(each.held, each.running) for each in story.throttler.status()} <= {(0, 0)}
    for status in story.throttler.status():
        if status.set_limits:
            story.throttler.set_limit(status.name, None, key=0)
    lasting = ("paused", "pause_notes", "timers")
    assert [key for key in story.leftovers() if not key.startswith(lasting)] == []


@pytest.mark.parametrize("seed", range(QUICK_SEEDS))
def test_the_invariants_hold_after_each_step(shared_redis, seed):
    check_story(shared_redis, seed)
