"""A worker that can still reach the store, but whose loop or pool process is stuck."""

import os
import signal

import pytest

from harness.proxy import Proxy
from tests.faults.helpers import hold, numbers, wait_idle, wait_log

TASKS = """
@task(ignore_result=True)
@throttled(Concurrency(1, name="one"))
def send(n):
    record("send", n=n)
    wait_for_file("go")
    record("end", n=n)

@signals.worker_process_init.connect(weak=False)
def announce_child(**_):
    record("child")
"""


def test_a_job_that_was_sent_to_a_frozen_pool_process_runs_elsewhere_and_once(project):
    proj = project.define(TASKS, throttle_lease=3)
    project.touch("go")
    stuck = project.worker(concurrency=1)
    proj.send.delay(0)
    (first,) = project.wait_records(1, "end")
    wait_idle(project)
    os.kill(first.pid, signal.SIGSTOP)
    proj.send.delay(1)
    wait_log(stuck, "has not begun")

    other = project.worker(concurrency=1)
    proj.send.delay(2)
    project.wait_records(3, "end")
    os.kill(first.pid, signal.SIGCONT)
    assert other.stop() == 0
    proj.send.delay(3)
    assert project.wait_records(4, "end")[3].pid == first.pid
    assert numbers(project) == [0, 1, 2, 3]


def test_behind_a_dead_broker_link_a_job_keeps_its_permit_only_while_it_runs(project, shared_redis):
    with Proxy(shared_redis.port) as line:
        proj = project.define(
            TASKS
            + """
@signals.task_received.connect(weak=False)
def use_the_broker(sender, request, **_):
    if request.args == [0]:  # The loop's next round blocks on the dead link, as an ack would.
        sender.hub.call_later(0.2, sender.connection.default_channel.client.ping)
""",
            broker_read_url=line.url,
            throttle_url=shared_redis.url,
            throttle_lease=3,
        )
        stuck = project.worker()
        hold(project, proj.send, 2)
        line.is_silent = True
        project.throttler.resume("send")
        project.wait_records(1, "send")
        project.define(TASKS, broker_read_url=shared_redis.url)
        project.worker()
        with pytest.raises(TimeoutError):
            project.wait_records(2, "send", timeout=3)

        project.touch("go")
        wait_log(stuck, "has ended, but")
        project.wait_records(2, "end")
        wait_idle(project)
    assert [each.label for each in project.records() if each.label != "child"] == [
        "send",
        "end",
    ] * 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_job_whose_result_cannot_be_stored_gives_up_its_permit(project, shared_redis, method):
    with Proxy(shared_redis.port) as line:
        source = TASKS.replace("ignore_result=True", "ignore_result=False")
        source += f"import billiard\nbilliard.set_start_method({method!r}, force=True)\n"
        proj = project.define(source, result_backend=line.url, throttle_lease=3)
        worker = project.worker()
        for n in range(2):
            proj.send.delay(n)
        project.wait_records(1, "send")
        line.is_silent = True
        project.touch("go")
        wait_log(worker, "has ended, but")
        project.wait_records(2, "end")


def test_a_spawned_pool_leaves_no_file_behind(project, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    project.define(TASKS + "import billiard\nbilliard.set_start_method('spawn', force=True)\n")
    worker = project.worker(concurrency=1)
    assert len(list(folder.glob("throttle-*"))) == 1
    assert worker.stop() == 0
    assert list(folder.glob("throttle-*")) == []


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_job_goes_back_whatever_the_renewal_of_its_stale_permit_raises(project, pool):
    proj = project.define(
        """
        import throttle.jobs.runtime

        received = []

        @signals.task_received.connect(weak=False)
        def make_the_first_permit_stale(**_):
            received.append(1)
            time.sleep(0.3 if len(received) == 1 else 0)

        @signals.celeryd_init.connect(weak=False)
        def break_renewals(**_):
            throttle.jobs.runtime.regrant = lambda *_: int("a client's own error")

        @task
        @throttled("100/s")
        def send(n):
            record("send", n=n)
            return n
        """
    )
    worker = project.worker(pool=pool)
    assert proj.send.delay(7).get(timeout=20) == 7
    assert [each.n for each in project.records("send")] == [7]
    assert "a client's own error" in worker.output
