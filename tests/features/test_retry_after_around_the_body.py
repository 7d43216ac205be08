"""A RetryAfter sends its job back from all of a task's code, and not only from its body."""

import pytest

from tests.compat.test_batches import calls, ends, together, wait_idle

TASKS = """
    from functools import wraps

    def refuse_once(name):
        if not os.path.exists(name):
            open(name, "w").close()
            raise ConnectionError

    def translating(function):
        @wraps(function)
        def call(*args, **kwargs):
            try:
                return function(*args, **kwargs)
            except ConnectionError:
                record("refused")
                raise RetryAfter(0.5)
        return call

    class Hooked(app.Task):
        @translating
        def before_start(self, *_):
            refuse_once(self.name)

    class Calling(app.Task):
        @translating
        def __call__(self, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    def body(name, n):
        refuse_once(name)
        record("body", n=n)
        return n

    @task(base=Hooked)
    @throttled(Concurrency(1))
    def hook(n):
        return body("hook", n)

    @task(base=Calling)
    @throttled(Concurrency(1))
    def call(n):
        return body("call", n)

    @task(base=Calling)
    def configured(n):
        return body("configured", n)

    @task(bind=True, autoretry_for=(Exception,), max_retries=0)
    @translating
    @throttled(Concurrency(1))
    def decorator(self, n):
        return body("decorator", n)

    @task
    @translating
    @throttled(Concurrency(1), batch=Batch(10))
    def batch(n):
        return body("batch", n)

    @task(base=Calling)
    @throttled("100/s")
    def nested(how):
        if how == "inner":
            raise ConnectionError
        try:
            nested("inner") if how == "call" else nested.apply(("inner",)).get(
                disable_sync_subtasks=False
            )
        except RetryAfter:
            return "caught"

    app.conf.throttle_rules = {"configured": Concurrency(1)}
"""


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_the_job_keeps_its_place_and_pauses_its_rules(project, pool):
    proj = project.define(TASKS)
    project.worker(pool=pool)
    for name in ["hook", "call", "configured", "decorator", "batch"]:
        before = len(project.records("body"))
        assert ends(together(project, [getattr(proj, name).s(n) for n in (1, 2)])) == [1, 2]
        assert calls(project, "body")[before:] == ([[1, 2]] if name == "batch" else [1, 2])
        assert project.records("body")[before].time - project.records("refused")[-1].time >= 0.5
        totals = wait_idle(project, name).totals
        assert (totals["deferred"], totals["failed"]) == (2 if name == "batch" else 1, 0)


def test_a_body_can_catch_the_retry_after_of_a_call_that_it_makes(project):
    proj = project.define(TASKS)
    project.worker()
    assert ends([proj.nested.delay("call"), proj.nested.delay("apply")]) == ["caught", "caught"]
    assert wait_idle(project, "nested").totals["deferred"] == 0
