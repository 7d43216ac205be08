"""What Celery hides with `argsrepr` stays hidden, on real workers and in the command line."""

import re

import pytest

from harness.processes import wait_for
from tests.cli.conftest import Terminal
from throttle import BacklogFull, InvalidJob

SECRET = "sk-live-4242"
DIGEST = re.compile("hidden:[0-9a-f]{12}")
SOURCE = """
    shard = {shard}
    inner = LeakyBucket("1/h", key="token", name="inner")

    @task
    @throttled(LeakyBucket("{rate}", key="token", max_waiting=2, shard=shard))
    def sync(token):
        record("sync", keys=list(current_job().keys.values()))

    @task
    @throttled(LeakyBucket("9/s", key="token", name="odd\\x1b[2J\\nname", shard=shard))
    def defer(token):
        raise RetryAfter(600)

    @task
    @throttled(LeakyBucket("9/s", key=lambda token: int(token)))
    def broken(token): ...

    @task(bind=True)
    @throttled(LeakyBucket("1/h", key="token"))
    def again(self, token):
        raise self.retry(countdown=0)

    @task
    def calls(token):
        for _ in range(2):
            with Throttler(app).acquire(inner, arguments=dict(token=token)):
                pass
"""


def send(task):
    return task.apply_async([SECRET], argsrepr="(hidden)")


@pytest.mark.parametrize("shard", ["None", "Shard('far', ways=2)"])
def test_the_key_appears_nowhere(project, shard):
    tasks, cli = project.define(SOURCE.format(rate="1/h", shard=shard)), Terminal(project)
    worker = project.worker()
    send(tasks.defer)
    worker.wait_until(lambda: "since it raised RetryAfter" in worker.output, "a job was deferred")
    digest = DIGEST.search(worker.output)[0]
    assert r"odd\u001b[2J\nname" in worker.output

    send(tasks.sync).get(timeout=60)
    assert project.records("sync")[0].keys == [SECRET]
    held = [send(tasks.sync) for _ in range(2)]
    project.wait_held("sync", 2)
    failed = [send(task) for task in (tasks.sync, tasks.broken, tasks.calls)]
    errors = [each.get(timeout=60, propagate=False) for each in failed]
    assert [type(each).__name__ for each in errors] == ["BacklogFull", "InvalidJob", "RateLimited"]
    assert digest in str(errors[0])
    assert digest in str(errors[2])
    said = [worker.output, repr(errors), *(each.traceback for each in failed)]

    send(tasks.again)
    wait_for(lambda: project.throttler.status("again")[0].totals["retried"], "a retry")
    project.wait_held("again", 1)
    for key in (SECRET, digest):
        for command in (["pause"], ["resume"], ["override", "2/h"], ["clear-override"]):
            said.append(cli(command[0], "sync", *command[1:], "--key", key))
            assert digest in said[-1]
            assert "mistyped" not in said[-1]
    said.append(cli("pause", "sync", "--key", SECRET[:-1] + "2x"))
    said.append(cli("pause", "sync", "--key", digest))
    said.append(cli("resume", "sync"))
    reads = [["status"], ["status", "sync"], ["keys", "sync"], ["jobs", "sync"], ["jobs", "again"]]
    for command in [*reads, ["explain", held[0].id], ["changes"]]:
        said += [cli(*command), cli(*command, "--json")]
        assert digest in said[-1], command
    assert [text for text in said if SECRET in text] == []


def test_a_deploy_that_renames_and_moves_the_rule_keeps_the_digest(project):
    tasks = project.define(SOURCE.format(rate="1/h", shard=None))
    old = project.worker()
    project.throttler.pause("sync")
    send(tasks.sync)
    project.wait_held("sync", 1)
    [before] = project.throttler.keys("sync")
    old.stop()

    tasks = project.define(SOURCE.format(rate="1/d", shard="Shard('far')"))
    new = project.worker()
    wait_for(
        lambda: "sync:leaky-bucket/day:token" in repr(project.throttler.jobs("sync")), "the move"
    )
    assert list(project.throttler.jobs("sync")[0].keys.values()) == [before.key]
    project.throttler.pause("sync")
    unmarked = [tasks.sync.delay(SECRET) for _ in range(2)]
    with pytest.raises(BacklogFull, match=before.key):
        unmarked[-1].get(timeout=60)
    assert SECRET not in repr(project.throttler.status()) + new.output


def test_a_producers_first_errors_are_hidden_too(project):
    tasks = project.define("""
        @task
        @throttled(LeakyBucket("1/h", key="token", max_waiting=0))
        def sync(token): ...

        @task
        @throttled(LeakyBucket("1/h", key=lambda token: int(token), max_waiting=5))
        def broken(token): ...
    """)
    tool = project.throttler
    tool.pause("sync")
    for task, error in ((tasks.sync, BacklogFull), (tasks.broken, InvalidJob)):
        for enqueue in (tool.enqueue, lambda each: tool.enqueue_many([each])):
            with pytest.raises(error) as caught:
                enqueue(task.s(SECRET).set(argsrepr="(hidden)"))
            assert SECRET not in str(caught.value)
