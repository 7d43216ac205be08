"""Declaring a Batch, and calls that are a batch of one."""

import pytest
from celery import Celery

from throttle import Batch, InvalidJob, InvalidRule, throttled
from throttle.jobs.batches import RunningBatch
from throttle.rules.declarations import throttled_task


def echo(text):
    return text


@pytest.fixture
def app():
    return Celery(set_as_current=False)


@pytest.mark.parametrize(
    ("declare", "text"),
    [
        (lambda: Batch(0), "size=0 must be a number above 0"),
        (lambda: Batch(2.5), "must be a whole number"),
        (lambda: Batch(1001), "at most 1,000 jobs"),
        (lambda: Batch(10, within="soon"), "within='soon' is not a duration"),
        (lambda: throttled("1/s", batch=100), r"Write batch=Batch\(100\)"),
        (lambda: throttled(batch=Batch(2))(lambda *texts: None), r"cannot take \*texts"),
    ],
)
def test_a_mistake_is_an_error_when_declared(declare, text):
    with pytest.raises(InvalidRule, match=text):
        declare()


def test_sizes_and_durations_may_be_typed():
    assert Batch("1,000", within="2s") == Batch(1000, within=2)


def test_the_settings_cannot_give_a_function_lists(app):
    app.conf.throttle_rules = {"t": throttled(batch=Batch(2))}
    with pytest.raises(InvalidRule, match="put it on the decorator"):
        throttled_task(app.task(name="t", shared=False)(echo))


def test_a_direct_or_eager_call_is_a_batch_of_one(app):
    @app.task(bind=True, shared=False)
    @throttled("1/s", batch=Batch(10, within="1h"))
    def describe(self, n, *, unit="m"):
        return [f"{self is describe._get_current_object()} {n} {unit}"]

    assert describe(3) == "True [3] ['m']"
    assert describe.apply([4], {"unit": "s"}).get() == "True [4] ['s']"


@pytest.mark.parametrize(("result", "item"), [(None, None), ((1,), 1), (iter("a"), "a")])
def test_a_result_is_any_sequence_or_none(result, item):
    assert throttled(batch=Batch(2))(lambda n: result)(1) == item


@pytest.mark.parametrize(
    ("result", "text"), [("a", "a str"), ({1: 2}, "a dict"), ([], "a list of 0")]
)
def test_any_other_result_is_an_error(result, text):
    with pytest.raises(InvalidJob, match=f"returned {text} for a batch of 1"):
        throttled(batch=Batch(2))(lambda n: result)(1)


def test_an_item_that_is_an_exception_is_raised():
    with pytest.raises(KeyError):
        throttled(batch=Batch(2))(lambda n: [KeyError(n)])(1)


def test_arguments_that_are_changed_for_the_first_job_alone_are_an_error(app):
    task = app.task(name="t", shared=False)(throttled(batch=Batch(2))(echo))
    batch = RunningBatch(task._get_current_object(), [(["a"], {}, {}), (["b"], {}, {})])
    with batch.tracing():
        for index, changed in enumerate("AB"):
            batch.turn_to(index)
            with pytest.raises(InvalidRule, match="Put it below @throttled"):
                task.run(changed)
