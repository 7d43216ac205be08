"""Jobs so quick that a worker claims them ahead of its free slots."""

import pytest

from harness.processes import wait_for

TASKS = """
    @task(ignore_result=True)
    @throttled({rule})
    def step(n):
        record("step", n=n)
        if n >= {slow_from}:
            wait_for_file("free")
"""


def hold_steps(project, count, rule="'1000000/s'", slow_from=10**9, extra="", **options):
    proj = project.define(TASKS.format(rule=rule, slow_from=slow_from) + extra)
    worker = project.worker(**options)
    project.throttler.pause("step")
    for n in range(count):
        proj.step.delay(n)
    project.wait_held("step", count)
    project.throttler.resume("step")
    return worker


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_each_runs_once_and_is_acked(project, shared_redis, pool):
    proj = project.define(TASKS.format(rule="'1000000/s'", slow_from=10**9))
    for n in range(600):
        proj.step.delay(n)
    worker = project.worker(pool=pool)
    project.wait_records(600)
    assert worker.stop() == 0
    assert sorted(each.n for each in project.records()) == list(range(600))
    queues = [f"{project.id}:{name}" for name in ("celery", "unacked", "unacked_index")]
    assert shared_redis.client.exists(*queues) == 0


LATE_299 = """
    @signals.task_received.connect(weak=False)
    def receive(request, **_):
        if request.args[0] == 299:
            time.sleep(0.2)
"""


@pytest.mark.parametrize(
    ("rule", "extra"),
    [("'1000000/s'", ""), ("'1000000/s'", LATE_299), ("Concurrency(100)", "")],
    ids=["rate", "the last quick job's permit goes stale", "concurrency"],
)
def test_claims_go_back_when_jobs_turn_slow(project, rule, extra):
    # Without its return, a permit of Concurrency would be kept for half of this lease.
    project.settings["throttle_lease"] = 3600
    hold_steps(project, 400, rule, slow_from=300, extra=extra)
    assert sorted(each.n for each in project.wait_records(302)) == list(range(302))

    def only_the_slow_jobs_are_out():
        (status,) = project.throttler.status("step")
        return (status.held, status.running) == (98, 2)

    wait_for(only_the_slow_jobs_are_out)
    project.touch("free")
    assert sorted(each.n for each in project.wait_records(400)) == list(range(400))


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_claim_that_found_a_slot_in_time_keeps_its_whole_margin(project, pool):
    slow_hand_over = """
    @signals.task_received.connect(weak=False)
    def receive(request, **_):
        record("received", n=request.args[0])
        if request.args[0] % 40 == 0:
            time.sleep(0.03)  # Longer than a claim may wait for a slot.
    """
    rule = "TokenBucket('1000/h', burst=1000, margin=60)"
    hold_steps(project, 400, rule, extra=slow_hand_over, pool=pool)
    project.wait_records(400, "step")
    assert sorted(each.n for each in project.records("received")) == list(range(400))


def test_a_shutdown_in_mid_stream_loses_and_repeats_nothing(project):
    worker = hold_steps(project, 1500)
    project.wait_records(200)
    assert worker.stop() == 0
    assert len(project.records()) + project.held("step") == 1500
    project.worker()
    wait_for(lambda: len(project.records()) >= 1500, "the rest of the jobs")
    assert sorted(each.n for each in project.records()) == list(range(1500))
