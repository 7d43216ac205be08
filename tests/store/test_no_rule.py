"""A task that has options and no rule, over the deploys that give it one and take that away."""

from tests.support.world import Worker


def test_its_jobs_and_its_pause_follow_it(make_world):
    world = make_world(Worker())
    world.task("send", fair_by="user")
    world.control("pause", "send:no-rule")
    jobs = world.send_each("send", [{"user": 1}] * 3)
    for rules, name in ((["5/s"], "send:leaky-bucket/s"), ([], "send:no-rule")):
        world.task("send", *rules, fair_by="user")
        assert world.run(60) == []
        [status] = world.throttler.status("send")
        assert (status.name, status.held, status.paused) == (name, 3, True)
    world.control("resume", "send")
    assert (world.run(1), world.faults()) == (jobs, [])
