"""Warm, soft and cold shutdown."""

import signal

import pytest

from harness.processes import wait_for
from tests.faults.helpers import (
    DOWN,
    SEND,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_numbers,
    wait_starts_known,
)

BLOCKING = """
def block(label, n):
    record(label, n=n)
    wait_for_file(label)
    return n

@task
@throttled(Concurrency(1, name="early"))
def early(n):
    return block("early", n)

@task(acks_late=True)
@throttled(Concurrency(1, name="late"))
def late(n):
    return block("late", n)
"""


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_warm_shutdowns_under_load_lose_and_repeat_nothing(project, pool):
    proj = project.define(SEND.format(rate="5000/s"), task_ignore_result=True, throttle_lease=600)
    workers, sent = project.workers(3, pool=pool), 0
    for worker in workers[:2]:
        started = len(project.records())
        while len(project.records()) < started + 50:
            for _ in range(100):
                proj.send.delay(sent)
                sent += 1
        worker.popen.terminate()
        for _ in range(200):
            proj.send.delay(sent)
            sent += 1
        assert worker.popen.wait(60) == 0
    wait_numbers(project, sent)
    wait_acked(project)
    wait_idle(project)
    assert numbers(project) == list(range(sent))


def start_both(project, **settings):
    proj = project.define(BLOCKING, **settings)
    worker = project.worker(concurrency=3)
    results = [proj.early.delay(0), proj.late.delay(0), proj.early.delay(1)]
    wait_starts_known(project, "early", 1)
    wait_starts_known(project, "late", 1)
    project.wait_records(2)
    wait_acked(project)
    return worker, results


def test_a_warm_shutdown_keeps_its_leases_until_its_jobs_end(project):
    worker, results = start_both(project, throttle_lease=3)
    worker.popen.terminate()
    wait_log(worker, "Warm shutdown")
    project.worker()
    with pytest.raises(TimeoutError):  # For two terms.
        project.wait_records(3, timeout=6)
    project.touch("early")
    project.touch("late")
    assert worker.popen.wait(60) == 0
    assert [result.get(timeout=60) for result in results] == [0, 0, 1]
    wait_idle(project)
    assert (numbers(project, "early"), numbers(project, "late")) == ([0, 1], [0])


def test_a_cold_shutdown_gives_its_leases_back_at_once(project):
    worker, (_, late, held) = start_both(project, throttle_lease=600)
    worker.stop(signal.SIGQUIT)
    project.touch("early")
    project.touch("late")
    project.worker()
    assert held.get(timeout=60) == 1
    project.wait_records(2, "late")
    wait_idle(project)
    assert late.state == "SUCCESS"
    assert (numbers(project, "early"), numbers(project, "late")) == ([0, 1], [0, 0])


QUITTING = """
import signal
from celery.worker.request import Request

def quit_once(here):
    if here == {where!r} and not os.path.exists("quitting"):
        open("quitting", "w").close()
        signal.raise_signal(signal.SIGQUIT)
    return "key"

class Quitting(Request):
    def __init__(self, *args, **kwargs):
        quit_once("on its way to the pool")
        super().__init__(*args, **kwargs)

@task(Request=Quitting)
@throttled(Concurrency(1, key=lambda n: quit_once("on its way to the store")))
def send(n):
    record("send", n=n)
    return n

@task
def busy():
    record("busy")
    wait_for_file("go")
"""


@pytest.mark.parametrize("where", ["on its way to the store", "on its way to the pool"])
def test_a_cold_shutdown_that_cannot_kill_a_thread_spares_the_job_it_interrupts(project, where):
    proj = project.define(QUITTING.format(where=where), throttle_lease=600)
    worker = project.worker(pool="threads")
    proj.busy.delay()
    project.wait_records(1, "busy")
    result = proj.send.delay(0)
    wait_log(worker, "Hitting Ctrl+C again")
    project.touch("go")
    assert worker.popen.wait(60) == 1
    project.worker()
    assert result.get(timeout=20) == 0
    assert numbers(project) == [0]


def test_a_soft_shutdown_lets_jobs_end_and_starts_no_more(project):
    worker, (early, _, held) = start_both(
        project, throttle_lease=600, worker_soft_shutdown_timeout=5
    )
    worker.popen.send_signal(signal.SIGQUIT)
    wait_log(worker, "Soft Shutdown")
    project.touch("early")
    assert early.get(timeout=60) == 0
    worker.popen.wait(60)
    assert numbers(project, "early") == [0]

    project.touch("late")
    project.worker()
    assert held.get(timeout=60) == 1
    project.wait_records(2, "late")
    wait_idle(project)
    assert (numbers(project, "early"), numbers(project, "late")) == ([0, 1], [0, 0])


def test_a_shutdown_in_an_outage_leaves_messages_with_the_broker_and_names_what_it_loses(
    project, proxy
):
    proj = project.define(
        SEND.format(rate="100/s")
        + """
@task
@throttled(Concurrency(1, name="refused"))
def refused():
    wait_for_file("go")
    raise RetryAfter(1)
"""
    )
    worker = project.worker()
    refused = proj.refused.delay()
    wait_starts_known(project, "refused", 1)
    proj.send.delay(0).get(timeout=60)
    wait_starts_known(project, "send", 1)  # Or it may run again.
    proxy.cut()
    wait_log(worker, DOWN)
    for n in range(1, 20):
        proj.send.delay(n)
    assert proj.plain.delay(7).get(timeout=60) == 7
    project.touch("go")
    wait_log(worker, "waits 1 s")
    assert worker.stop() == 0
    assert f"--reason lost` will list them: {refused.id}" in worker.output

    proxy.mend()
    project.worker()
    [lost] = wait_for(project.throttler.failed, "the lost job to be listed")
    assert (lost.task_id, lost.reason) == (refused.id, "lost")
    wait_numbers(project, 20)
    assert numbers(project) == list(range(20))


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_cold_shutdown_just_as_a_job_goes_to_the_pool_gives_it_back(project, pool):
    """Celery's handler runs in the middle of the hand-over, and stops the pool."""
    source = SEND.format(rate="100/s")
    proj = project.define(
        source
        + """
import signal

@signals.task_received.connect(weak=False)
def quit_now(**_):
    signal.raise_signal(signal.SIGQUIT)
""",
        throttle_lease=3,
    )
    worker = project.worker(pool=pool)
    result = proj.send.apply_async([0], countdown=0.1)  # With a countdown, the store has it.
    wait_for(lambda: "Cold shutdown" in worker.output, "the shutdown to begin")
    project.define(source)
    project.worker()
    assert result.get(timeout=60) == 0
    assert "will not run" not in worker.output


@pytest.mark.parametrize(
    ("owner", "name"),
    [("JobRun", "on_accepted"), ("Request", "on_accepted"), ("Request", "acknowledge")],
)
def test_a_cold_shutdown_between_a_jobs_start_and_its_ack_does_not_repeat_it(project, owner, name):
    """Celery's handler collects the pool's results before the call that it interrupted goes on."""
    source = SEND.format(rate="100/s")
    proj = project.define(
        source
        + f"""
import signal
from celery.worker.request import Request
from throttle.worker.loop.run import JobRun

@signals.celeryd_init.connect(weak=False)
def interrupt(**_):
    theirs = {owner}.{name}

    def interrupted(*args):
        {owner}.{name} = theirs
        wait_for_file("ran")
        signal.raise_signal(signal.SIGQUIT)
        return theirs(*args)

    {owner}.{name} = interrupted
"""
    )
    worker = project.worker()
    assert proj.send.apply_async([0], countdown=0.1).get(timeout=60) == 0
    project.touch("ran")
    worker.popen.wait(60)
    project.define(source)
    project.worker()
    wait_idle(project)
    assert numbers(project) == [0]
