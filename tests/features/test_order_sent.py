"""One producer and two workers, which bring its jobs to the store out of order."""

from celery import chain, chord

from harness.processes import wait_for

MACHINES = "ab"
TASKS = """
@task(ignore_result=True)
@throttled(LeakyBucket("1000/s", name="save"), unique="id")
def save(id, version):
    record("save", id=id, version=version)

@task(ignore_result=True)
@throttled(Concurrency(1, name="line"))
def line(n):
    record("line", n=n)

@task
def step(n):
    return n

@task(bind=True)
def replaced(self):
    raise self.replace(last.si("replaced"))

@task
@throttled(LeakyBucket("1000/s", name="last"), unique=True)
def last(name):
    return name

@task
@throttled(LeakyBucket("1000/s", name="tenant"), unique=True)
def tenant():
    record("tenant")

@task(bind=True)
@throttled("1000/s")
def again(self, is_child=False):
    record("again", stamp=self.request.headers["throttle_sent"], is_child=is_child)
    if is_child:
        return
    if self.request.retries == 2:
        return again.apply_async((True,), headers=self.request.headers).id
    raise self.retry(countdown=0, **({"headers": {"own": 1}} if self.request.retries else {}))

@task
@throttled(LeakyBucket("1000/s", name="first"), unique=Unique("id", keep="first"))
def first(id, name):
    record("first", name=name)
"""


def totals(fleet, rule):
    return fleet.throttler.status(rule)[0].totals


def test_the_newest_version_of_every_record_runs(fleet):
    fleet.throttler.pause("save")
    for record in range(300):
        fleet.module.save.delay(record, 1)
        fleet.module.save.delay(record, 2)
    wait_for(lambda: totals(fleet, "save")["merged"] == 300, "the merges")
    fleet.throttler.resume("save")
    ran = sorted((each.id, each.version) for each in fleet.wait_records(300, "save"))
    assert ran == [(record, 2) for record in range(300)]


def test_a_line_starts_in_the_order_sent(fleet):
    fleet.throttler.pause("line")
    for n in range(200):
        fleet.module.line.delay(n)
    fleet.wait_held("line", 200)
    fleet.throttler.resume("line")
    assert [each.n for each in fleet.wait_records(200, "line")] == list(range(200))


def test_a_task_that_ends_a_canvas_gives_each_its_result(fleet):
    step, last = fleet.module.step, fleet.module.last
    fleet.throttler.pause("last")
    results = []
    for n in range(2):
        results.append(chain(step.si(n), last.si("chain")).delay())
        results.append(chord([step.si(n), step.si(n)], last.si("chord")).delay())
        results.append(fleet.module.replaced.delay())
    wait_for(lambda: totals(fleet, "last")["arrived"] == 6, "the last tasks")
    fleet.throttler.resume("last")
    assert [each.get(timeout=60) for each in results] == ["chain", "chord", "replaced"] * 2


def test_calls_that_differ_in_a_header_of_the_app_both_run(fleet):
    fleet.throttler.pause("tenant")
    for n, name in enumerate("abab"):
        fleet.module.tenant.apply_async(headers={"tenant": name, "traceparent": str(n)})
    wait_for(lambda: totals(fleet, "tenant")["arrived"] == 4, "the jobs")
    assert fleet.held("tenant") == 2


def test_retries_keep_the_first_stamp_and_a_child_has_its_own(fleet):
    fleet.module.again.delay()
    *tries, child = fleet.wait_records(4, "again")
    assert len({each.stamp for each in tries}) == 1
    assert child.is_child
    assert child.stamp > tries[0].stamp


def test_a_repeat_runs_once_the_first_is_revoked(fleet):
    fleet.throttler.pause("first")
    kept, repeat = fleet.module.first.delay(7, "kept"), fleet.module.first.delay(7, "repeat")
    wait_for(lambda: repeat.backend.get_state(repeat.id) == "REVOKED", "the merge")
    for worker in fleet.processes:
        fleet.wait_listening(worker)
    kept.revoke()
    wait_for(lambda: totals(fleet, "first")["revoked"], "the revoke")
    fleet.throttler.resume("first")
    assert [each.name for each in fleet.wait_records(1, "first")] == ["repeat"]
    wait_for(lambda: repeat.backend.get_state(repeat.id) == "SUCCESS", "its result")
