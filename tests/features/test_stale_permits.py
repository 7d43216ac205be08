"""Whatever delays a job between its permit and its body, the limit holds at the body."""

import pytest

from tests.support.project import most_within

WARMING = """
    import threading
    from celery import Task

    local = threading.local()

    class Warming(Task):
        def before_start(self, *_):
            record("before")
            if not vars(local):
                local.is_warm = True
                time.sleep(1.5)

    @task(base=Warming)
    @throttled(SlidingLog("4/2s", margin=0.4))
    def send(n):
        record("send", n=n)
"""


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_slow_before_start_bunches_no_bodies(project, pool):
    proj = project.define(WARMING)
    project.worker(concurrency=4, pool=pool)
    for n in range(8):
        proj.send.delay(n)
    starts = project.wait_records(8, "send")
    assert most_within(starts, 2) == 4
    assert sorted(each.n for each in starts) == list(range(8))


def test_a_stale_job_keeps_its_slot_if_its_permit_is_still_to_be_had(project):
    """With more jobs, one on a stalled process could lose its permit to them, and go back."""
    proj = project.define(WARMING)
    project.worker(concurrency=4)
    for n in range(4):
        proj.send.delay(n)
    project.wait_records(4, "send")
    assert len(project.records("before")) == 4


def test_a_job_that_cannot_have_a_new_permit_soon_goes_back_unrun(project):
    proj = project.define("""
        @signals.task_prerun.connect(weak=False)
        def stall(**_):
            record("before")
            wait_for_file("go")

        @task(bind=True)
        @throttled("100/s")
        def send(self):
            record("send")
            return self.request.retries, current_job().deliveries
    """)
    project.worker()
    result = proj.send.delay()
    project.wait_records(1, "before")
    project.throttler.pause("send")
    with pytest.raises(TimeoutError):
        project.wait_records(2, timeout=0.2)  # The permit goes stale meanwhile.
    project.touch("go")
    project.wait_held("send", 1)
    assert (project.records("send"), result.state) == ([], "PENDING")
    project.throttler.resume("send")
    assert result.get(timeout=60) == [0, 1]
    assert len(project.records("send")) == 1


def test_no_new_child_is_used_up_by_a_stale_permit(project):
    proj = project.define("""
        @signals.worker_process_init.connect(weak=False)
        def start_slowly(**_):
            record("child")
            time.sleep(0.1)

        @task
        @throttled("100/s")
        def send(n):
            return n
    """)
    project.worker("--max-tasks-per-child=1")
    for result in [proj.send.delay(n) for n in range(10)]:
        result.get(timeout=60)
    assert len(project.records("child")) <= 10 + 2


def test_a_large_held_message_leaves_the_store_once(project, own_redis):
    proj = project.define(
        """
        @task
        @throttled("100/s")
        def send(data):
            return len(data)
        """,
        throttle_url=own_redis.url,
    )
    project.worker()
    project.throttler.pause("send")
    size = 20 * 2**20
    result = proj.send.apply_async(["x" * size], argsrepr="large")
    project.wait_held("send", 1)
    project.throttler.resume("send")
    assert result.get(timeout=60) == size
    traffic = own_redis.client.info("stats")
    assert size < traffic["total_net_input_bytes"] < 1.5 * size
    assert size < traffic["total_net_output_bytes"] < 1.5 * size
