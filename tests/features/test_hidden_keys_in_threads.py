"""A thread that a task with hidden arguments starts hides its keys as that task would."""

import pytest

from tests.features.test_hidden_keys import DIGEST, SECRET

SOURCE = """
    import threading
    from concurrent.futures import ThreadPoolExecutor

    import httpx

    from throttle.http import HttpxTransport

    names = ("before", "acquire", "call", "adapter", "batch", "late", "open")
    rules = {name: LeakyBucket("1/h", key="url", name=name) for name in names}

    @task
    @throttled(rules["call"])
    def fetch(url): ...

    def acquire(name, url):
        with Throttler(app).acquire(rules[name], arguments=dict(url=url), timeout=0):
            pass

    def use(name, url):
        acquire(name, url)
        try:
            if name == "call":
                fetch(url)
            elif name == "adapter":
                mock = httpx.MockTransport(lambda request: httpx.Response(200))
                transport = HttpxTransport(rules[name], transport=mock, timeout=0)
                httpx.Client(transport=transport).get(url)
            else:
                acquire(name, url)
        except RateLimited as error:
            record(name, error=str(error))

    def in_thread(name, url):
        with ThreadPoolExecutor() as pool:
            pool.submit(use, name, url).result()

    @task
    def sync(name, url):
        in_thread(name, url)

    @task
    @throttled(batch=Batch(2, within="1h"))
    def sync_all(url):
        in_thread("batch", url[-1])

    @task
    def sync_later(url):
        threading.Thread(target=lambda: (wait_for_file("late"), in_thread("late", url))).start()

    @task
    def without_thread(url):
        use("open", url)

    @signals.task_postrun.connect(weak=False)
    def note_end(task_id, **_):
        record(task_id)
"""
URL, OPEN_URL = f"http://api.test/{SECRET}", "http://api.test/open"
POOLS = ["prefork", "threads", "gevent"]


def send_hidden(task, *args):
    return task.apply_async(args, argsrepr="(hidden)")


def error_of(project, name):
    return project.wait_records(1, name)[0].error


@pytest.mark.parametrize("pool", POOLS)
def test_a_thread_hides_its_keys_once_a_task_has(project, pool):
    tasks = project.define(SOURCE)
    worker = project.worker(pool=pool, concurrency=1 if pool == "prefork" else 2)

    tasks.sync.delay("before", OPEN_URL)
    assert OPEN_URL in error_of(project, "before")

    for name in ("acquire", "call", "adapter"):
        send_hidden(tasks.sync, name, URL)
        assert DIGEST.search(error_of(project, name)), name

    project.wait_records(1, send_hidden(tasks.sync_later, URL).id)
    project.touch("late")
    assert DIGEST.search(error_of(project, "late"))

    tasks.without_thread.delay(OPEN_URL)
    assert OPEN_URL in error_of(project, "open")
    keys = [project.throttler.keys(name) for name in tasks.names if name != "batch"]
    assert SECRET not in repr(keys) + worker.output


@pytest.mark.parametrize("pool", POOLS)
def test_any_job_of_a_batch_hides_the_keys_of_its_threads(project, pool):
    tasks = project.define(SOURCE)
    worker = project.worker(pool=pool)
    tasks.sync_all.delay(OPEN_URL)
    project.wait_held("sync_all", 1)
    send_hidden(tasks.sync_all, URL)
    assert DIGEST.search(error_of(project, "batch"))
    assert SECRET not in repr(project.throttler.keys("batch")) + worker.output
