"""Random rules, keys, costs, arrivals and clocks against the oracle."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.loads import ARRIVALS, KINDS, QUICK, SHAPES, USES, make_rule, rule_with
from tests.store.oracle import limiters_of, violations
from tests.support.world import EPOCH, Worker, World
from throttle.rules import names

LOADS = {
    "shapes": st.lists(SHAPES, min_size=4, max_size=4),
    "uses": USES,
    "arrivals": st.lists(ARRIVALS, min_size=20, max_size=50),
    "slots": st.sampled_from([1, 3, 99]),
}


class RecordingWorld(World):
    """Notes starts and ends by the latest time that the store has seen."""

    latest = 0

    def poll(self, worker, arrivals=()):
        self.latest = max(self.latest, round(self.now + self.skew, 6))
        return super().poll(worker, arrivals)

    def _start(self, job, delay=0):
        job.span = [round(self.latest + delay, 6), None]
        super()._start(job, delay)

    def finish(self, job):
        job.span[1] = max(self.latest, round(self.now + self.skew, 6))
        super().finish(job)


def check_load(server, shapes, uses, arrivals, slots, options=((),) * 4, sharing=None, ahead=0):
    server.client.flushall()  # Each check scans all keys.
    names._named.clear()
    workers = Worker(slots=slots, ahead=ahead), Worker("other", latency=0.002, host="second")
    world = RecordingWorld(server.url, *workers, epoch=EPOCH + 55)
    rules = [rule_with(options[n], f"r{n}", *shape) for n, shape in enumerate(shapes)]
    tasks = {task: [rules[n] for n in sorted(used)] for task, used in zip("abc", uses, strict=True)}
    for task, own in tasks.items():
        world.task(task, *own, **({"fair_by": "group", **(sharing or {})} if task == "a" else {}))
    for arrival in map(dict, arrivals):
        world.run(arrival.pop("gap"))
        world.skew -= arrival.pop("step_back")
        world.send(arrival.pop("task"), **arrival)
        assert world.faults() == []
    world.run(30_000)

    for job in world.jobs.values():
        if job.discard:
            assert (job.discard.reason, job.starts) == ("merged", [])
            assert world.jobs[job.discard.into].arguments["user"] == job.arguments["user"]
        else:
            assert len(job.starts) == 1
    starts = sorted(((job, *job.span) for job in world.started), key=lambda start: start[1])
    assert list(violations(starts, tasks, world.epoch)) == []
    lines = defaultdict(list)
    for job in world.started:
        keys = tuple((rule.name, key) for rule, key, _ in limiters_of(job, tasks[job.task]))
        group = job.task == "a" and job.arguments["group"]
        if job.task != "a" or "unique" not in (sharing or {}):  # A repeat takes an earlier place.
            lines[job.task, job.queue, job.priority, group, keys].append(int(job.id[1:]))
    assert all(line == sorted(line) for line in lines.values())
    assert world.leftovers() == []
    assert {(each.held, each.running) for each in world.throttler.status()} == {(0, 0)}


# A full Concurrency may have room at any moment, so one job's cost is saved for what it blocks.
@settings(QUICK, max_examples=30)
@given(shape=SHAPES, blocked=st.integers(1, 20), blocker=st.sampled_from(KINDS[:-1]))
def test_a_blocked_job_is_charged_nothing(shared_redis, shape, blocked, blocker):
    def starts(count):
        names._named.clear()
        world = World(shared_redis.url)
        shared, spent = (
            make_rule("shared", *shape),
            make_rule("spent", blocker, 4, 3600, None, "cost"),
        )
        world.task("blocked", shared, spent)
        world.task("free", shared)
        assert world.allows(spent, cost=4)
        for _ in range(count):
            world.send("blocked")
        world.send("free", 12, duration=1)
        world.run(60)
        return world.times()

    assert starts(blocked) == starts(0)
