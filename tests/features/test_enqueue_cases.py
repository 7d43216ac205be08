"""One table of cases for `enqueue` and `enqueue_many`, on a real worker and in a Simulation.

Each case sends its jobs while their rule is paused, and goes on after a BacklogFull. Then it
resumes the rule. All four ways must accept the same jobs, and start the same jobs.
"""

from contextlib import suppress
from typing import NamedTuple

import pytest
from celery import uuid

from harness.processes import wait_for
from tests.support.project import Project
from throttle import BacklogFull
from throttle.testing import Simulation

SOURCE = """
    import celery, celery_singleton, pydantic

    transaction, locks = [], set()

    class OnCommit(celery.Task):
        def apply_async(self, *args, **options):
            transaction.append(lambda: super(OnCommit, self).apply_async(*args, **options))

    class Once(celery.Task):  # As in celery-once, an error leaves its lock behind.
        def apply_async(self, args=None, kwargs=None, **options):
            if (self.name, *args) not in locks:
                locks.add((self.name, *args))
                return super().apply_async(args, kwargs, **options)

    class ForTenant(celery.Task):  # It adds the key, and passes no options on.
        def apply_async(self, args=None, kwargs=None, **_):
            return super().apply_async(args, kwargs, headers={"tenant": args[0] % 2})

    class Order(pydantic.BaseModel):
        user: str

    def define(name, rule={}, unique=None, size=2, **options):
        def body(n, order=None):
            record(name, n=n)

        if options.get("pydantic"):
            def body(n: int, order: Order):
                record(name, n=n)

        body.__name__ = name
        rule = LeakyBucket("2/s", max_waiting=size, name=name, **rule)
        task(**options)(throttled(rule, **({"unique": unique} if unique else {}))(body))

    DROP = {"overflow": "drop-oldest"}
    define("plain")
    define("roomy", size=None)
    define("dropping", DROP)
    define("last", unique=Unique("n"))
    define("first", unique=Unique("n", keep="first"))
    define("quiet", unique=Unique("n", quiet="2s"))
    define("quiet_first", unique=Unique("n", keep="first", quiet="2s"))
    define("model", pydantic=True)
    define("on_commit", base=OnCommit)
    define("on_commit_roomy", size=None, base=OnCommit)
    define("on_commit_dropping", DROP, base=OnCommit)
    define("singleton", base=celery_singleton.Singleton)
    define("once", base=Once)
    define("own_last", unique=Unique("n"), base=ForTenant)
    define("tenants", {"key": Header("tenant")}, base=ForTenant)
"""
COMMIT, ROLL_BACK = "commit", "roll back"


class Job(NamedTuple):
    n: int
    options: dict = {}  # noqa: RUF012
    by_delay: bool = False


def later(*numbers, countdown=2):
    return [Job(n, {"countdown": countdown}) for n in numbers]


def at_once(*numbers):
    """These are due, even under `quiet`."""
    return [Job(n, {"eta": "2020-01-01T00:00:00+00:00"}) for n in numbers]


def delayed(*numbers):
    return [Job(n, by_delay=True) for n in numbers]


# The task, what is sent, the jobs that are accepted, and those that start.
CASES = {
    "a full backlog": ("plain", range(4), [0, 1], [0, 1]),
    "no max_waiting": ("roomy", range(3), [0, 1, 2], [0, 1, 2]),
    "countdown": ("plain", later(0, 1, 2, 3), [0, 1], [0, 1]),
    "countdowns far apart": ("plain", [*later(0, 1), *later(2, countdown=6)], [0, 1, 2], [0, 1, 2]),
    "filled during a countdown": ("plain", [*later(0), 1, 2, 3], [0, 1, 2], [0, 1, 2]),
    "quiet": ("quiet", range(4), [0, 1], [0, 1]),
    "drop-oldest": ("dropping", range(5), [0, 1, 2, 3, 4], [3, 4]),
    "drop-oldest with countdown": ("dropping", later(0, 1, 2, 3), [0, 1, 2, 3], [2, 3]),
    "a repeat, keeping the last": ("last", [0, 1, 0, 2], [0, 1, 0], [0, 1]),
    "a repeat, keeping the first": ("first", [0, 1, 0, 2], [0, 1, 0], [0, 1]),
    "a repeat, with an own apply_async": ("own_last", [0, 1, 0, 2], [0, 1, 0], [0, 1]),
    "delay repeats it": ("quiet", [0, *delayed(0), *at_once(1, 2)], [0, 1, 2], [0, 1, 2]),
    "it repeats delay": ("quiet_first", [*delayed(0, 1, 2), 0, 1, 2], [0, 1, 2], [0, 1, 2]),
    "pydantic": ("model", range(3), [0, 1], [0, 1]),
    "on commit": ("on_commit", [0, 1, 2, COMMIT], [0, 1], [0, 1]),
    "on commit, no max_waiting": ("on_commit_roomy", [0, 1, 2, COMMIT], [0, 1, 2], [0, 1, 2]),
    "on commit, drop-oldest": ("on_commit_dropping", [0, 1, 2, 3, COMMIT], [0, 1, 2, 3], [2, 3]),
    "rolled back": ("on_commit", [0, 1, ROLL_BACK, 2, 3, 4, COMMIT], [0, 1, 2, 3], [2, 3]),
    "singleton": ("singleton", [0, 0, 1, 2], [0, 0, 1], [0, 1]),
    "a lock that stays": ("once", [0, 0, 1, 2], [0, 0, 1], [0, 1]),
    "a key from apply_async": ("tenants", range(6), [0, 1, 2, 3], [0, 1, 2, 3]),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp("cases"), shared_redis.url)
    try:
        project.define(SOURCE, singleton_key_prefix=f"{project.id}:lock:")
        project.worker(pool="threads")
        yield project
    finally:
        project.close()


class Real:
    def __init__(self, project):
        self.throttler, self._project = project.throttler, project
        self._before = len(project.records())

    def delay(self, signature):
        def arrived():
            return self.throttler.status(signature.task)[0].totals.get("arrived", 0)

        before = arrived()
        signature.delay()
        wait_for(lambda: arrived() > before, "the job's arrival")

    def pass_countdowns(self, name):
        def are_due():
            return all(not 0 < (job.due_in or 0) <= 2 for job in self.throttler.jobs(name))

        wait_for(are_due, "the countdowns")

    def starts(self, name):
        def is_idle():
            (status,) = self.throttler.status(name)
            return status.held == status.running == 0

        wait_for(is_idle, "the jobs' ends")
        return [each.n for each in self._project.records()[self._before :]]


class Simulated:
    def __init__(self, simulation):
        self.throttler, self.delay, self._simulation = (
            simulation.throttler,
            simulation.send,
            simulation,
        )

    def pass_countdowns(self, name):
        self._simulation.run("2.1s")

    def starts(self, name):
        self._simulation.run()
        return [each.args[0] for each in self._simulation.starts]


@pytest.fixture(params=["real", "simulated"])
def fleet(request, served, shared_redis):
    served.module.locks.clear()
    served.module.celery_singleton.clear_locks(served.app)
    if request.param == "real":
        yield Real(served)
    else:
        with Simulation(served.app, url=shared_redis.url) as simulation:
            yield Simulated(simulation)


def one_by_one(throttler, signatures):
    accepted = []
    for signature in signatures:
        with suppress(BacklogFull):
            assert throttler.enqueue(signature).id
            accepted.append(signature)
    return accepted


def together(throttler, signatures):
    try:
        assert len(throttler.enqueue_many(signatures)) == len(signatures)
    except BacklogFull as error:
        count = len(error.accepted)
        return signatures[:count] + together(throttler, signatures[count + 1 :])
    return signatures


@pytest.mark.parametrize("send", [one_by_one, together])
@pytest.mark.parametrize("case", CASES)
def test_case(served, fleet, case, send):
    name, steps, to_accept, to_start = CASES[case]
    proj, accepted, waiting = served.module, [], []
    fleet.throttler.pause(name)
    for step in [*steps, COMMIT]:
        job = Job(step) if isinstance(step, int) else step
        if isinstance(job, Job):
            order = [proj.Order(user="ann")] if name == "model" else []
            signature = served.app.tasks[name].s(job.n, *order).set(task_id=uuid(), **job.options)
            if not job.by_delay:
                waiting.append(signature)
                continue
        accepted += send(fleet.throttler, waiting)
        waiting = []
        if isinstance(job, Job):
            fleet.delay(signature)
        while step == COMMIT and proj.transaction:
            proj.transaction.pop(0)()
        proj.transaction.clear()
    fleet.pass_countdowns(name)
    fleet.throttler.resume(name)
    started = sorted(fleet.starts(name))
    assert ([each.args[0] for each in accepted], started) == (to_accept, to_start)


@pytest.mark.parametrize("send", [one_by_one, together])
@pytest.mark.parametrize("name", ["singleton", "once"])
def test_a_refused_job_has_taken_no_lock(served, fleet, name, send):
    signatures = [served.app.tasks[name].s(n) for n in range(3)]
    fleet.throttler.pause(name)
    assert len(send(fleet.throttler, signatures)) == 2
    fleet.throttler.resume(name)
    fleet.starts(name)
    assert send(fleet.throttler, signatures[2:]) == signatures[2:]
    assert fleet.starts(name) == [0, 1, 2]
