"""Of the idle workers, one at a time is told when to come."""

import pytest

from harness.processes import wait_for
from tests.support.world import Worker
from throttle import Concurrency, LeakyBucket


@pytest.fixture
def listen():
    channels = []

    def listen(world, worker):
        channel = world.store.client.pubsub()
        channel.subscribe(f"{world.store.prefix}notify:{worker.session.id}")
        wait_for(channel.get_message)
        channels.append(channel)

        def heard():
            channel.ping()  # Its answer follows whatever was published before.
            messages = iter(lambda: channel.get_message(timeout=10), None)
            found = []
            while (message := next(messages))["type"] != "pong":
                found.append(float(message["data"]) / 1e6)
            return found

        return heard

    yield listen
    for channel in channels:
        channel.close()


def test_the_watch_passes_from_worker_to_worker(make_world, listen):
    first, second, third = workers = Worker(), Worker(), Worker()
    world = make_world(*workers)
    world.task("send", LeakyBucket("10/s", margin=0))
    ears = [listen(world, worker) for worker in workers]
    for worker in workers:
        world.poll(worker)
    world.send("send", 10, duration=100)
    assert [heard() for heard in ears] == [[], [0.1], []]
    world.clock.now = 0.1
    assert world.poll(second).place == 2
    assert [heard() for heard in ears] == [[], [], [0.1]]
    world.clock.now = 0.5  # The third never came.
    assert len(world.poll(first).claims) == 1
    assert [heard() for heard in ears] == [[], [0.1], []]
    assert world.poll(third).place == 2


def test_a_worker_that_does_not_listen_is_passed_over(make_world, listen):
    world = make_world(Worker(slots=0), Worker(), Worker())
    world.task("send", "10/s")
    heard = listen(world, world.workers[2])
    world.send("send")
    assert heard() == [0]


def test_a_release_or_a_resume_wakes_another_queue(make_world, listen):
    world = make_world(Worker(), Worker("other"))
    heard = listen(world, world.workers[1])
    world.task("send", Concurrency(1))
    running = world.send("send", duration=100)
    world.send("send", queue="other")
    assert heard() == []
    world.finish(running)
    assert heard() == [0]
    world.throttler.pause("send")
    world.poll(world.workers[1])
    world.throttler.resume("send")
    assert heard() == [0]
