"""A RetryAfter sends its job back from all of a task's code, and not only from its body."""

import pytest

from tests.compat.test_batches import calls, ends, together, wait_idle
from throttle import InvalidRule, TooManyDeliveries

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

    class Following(app.Task):
        def on_success(self, *_):
            try:
                self("inner")
            except RetryAfter:
                record("caught", n=self.name)

    def followed(name, base):
        @app.task(name=name, base=base, shared=False)
        @throttled("100/s")
        def run(how):
            if how == "inner":
                raise ConnectionError if issubclass(base, Calling) else RetryAfter(0.1)
            record("body", n=name)
        return run

    plain = followed("plain", Following)
    wrapped = followed("wrapped", type("Both", (Following, Calling), {}))

    class Gate(app.Task):
        def __call__(self, how):
            if how in ("wait", "aside"):
                raise RetryAfter(0.1, keep_place=how == "wait", max_deliveries=2)
            return super().__call__(how)

    @task(base=Gate)
    @throttled("100/s", batch=Batch(10))
    def gated(how):
        record("body", n=how)
        return how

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


def test_a_job_that_has_succeeded_stays_so_if_its_handlers_call_is_refused(project):
    proj = project.define(TASKS)
    project.worker()
    for task in proj.plain, proj.wrapped:
        task.delay("outer").get(timeout=60)
        assert wait_idle(project, task.name).totals["deferred"] == 0
    project.wait_records(2, "caught")
    assert calls(project, "body") == calls(project, "caught") == ["plain", "wrapped"]


def test_what_refuses_one_job_of_a_batch_fails_no_other_and_repeats_no_work(project):
    proj = project.define(TASKS)
    project.worker()
    for how in "wait", "aside":
        refused, *others = ends(together(project, [proj.gated.s(x) for x in (how, "a", "b")]))
        assert (type(refused), others) == (TooManyDeliveries, ["a", "b"])
    a, late, b = ends(together(project, [proj.gated.s(x) for x in ("a", "wait", "b")]))
    assert (a, type(late), b) == ("a", InvalidRule, "b")
    assert "before_start" in str(late)
    assert calls(project, "body") == [["a", "b"], ["a", "b"], ["a", "wait", "b"]]


def test_a_decorator_that_is_a_proxy_still_runs(project):
    proj = project.define("""
        import wrapt

        @wrapt.decorator
        def doubling(function, _, args, kwargs):
            return 2 * function(*args, **kwargs)

        @task(bind=True)
        @doubling
        @throttled("100/s")
        def decorated(self, n):
            return n

        @task(bind=True)
        @doubling
        def configured(self, n):
            return n

        app.conf.throttle_rules = {"configured": "100/s"}
    """)
    project.worker()
    assert ends([proj.decorated.delay(1), proj.configured.delay(2)]) == [2, 4]
