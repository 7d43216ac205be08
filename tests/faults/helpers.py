"""What the fault tests share."""

from redis import Redis

from harness.processes import wait_for

DOWN, BACK = "Throttled tasks wait meanwhile", "The throttle store is back"

# Rates have a wide margin, so that a busy machine cannot push a start into the next window.
SEND = """
@task
@throttled(LeakyBucket("{rate}", margin=0.5, name="pace"))
def send(n):
    record("send", n=n)
    return n

@task
def plain(n):
    return n
"""


def numbers(project, label="send"):
    return sorted(each.n for each in project.records(label))


def wait_numbers(project, count, label="send"):
    """Wait until each of the jobs 0 to count - 1 has started."""
    wait_for(lambda: set(numbers(project, label)) >= set(range(count)), f"jobs 0 to {count - 1}")


def wait_idle(project):
    """Wait until no job is held or leased, so that no duplicate can still be on its way."""
    wait_for(
        lambda: not any(each.held or each.running for each in project.throttler.status()),
        "an empty store",
    )


def wait_log(worker, text, count=1):
    worker.wait_until(lambda: worker.output.count(text) >= count, f"{text!r} in the log")


def hold(project, task, count, start=0):
    """Pause a task, and have a running worker take this many jobs in."""
    project.throttler.pause(task.name)
    results = [task.delay(n) for n in range(start, start + count)]
    project.wait_held(task.name, count)
    wait_acked(project)
    return results


def with_broker(project):
    """Count this project's messages that the broker has, delivered or not."""
    with Redis.from_url(project.settings["broker_url"]) as client, client.pipeline() as both:
        return sum(both.llen(f"{project.id}:celery").hlen(f"{project.id}:unacked").execute())


def wait_acked(project):
    wait_for(lambda: not with_broker(project), "the broker to have all acks")


def wait_starts_known(project, target, count):
    """Wait until the store has heard of this many starts."""
    wait_for(
        lambda: project.throttler.status(target)[0].totals.get("started", 0) >= count,
        f"the store to know of {count} starts",
    )


def wait_workers(project, count):
    wait_for(
        lambda: sum(queue.workers for queue in project.throttler.queues()) == count,
        f"{count} live workers",
    )
