import time
from datetime import timedelta
from email.utils import formatdate

import pytest
from celery import Celery

import throttle
from throttle import BacklogFull, RateLimited, RetryAfter, ThrottleError

ERRORS = [
    *(kind("No.") for kind in (throttle.InvalidRule, throttle.InvalidJob, throttle.UnknownRule)),
    *(kind("No.") for kind in (throttle.TooManyDeliveries, throttle.StoreUnavailable)),
    BacklogFull("No.", "api", 1.5),
    RateLimited("No.", "api", None),
    RetryAfter(3, rule=throttle.LeakyBucket("1/s", key=lambda user: user)),
]


@pytest.mark.parametrize("serializer", ["json", "pickle", "msgpack"])
@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_errors_survive_the_result_backend(shared_redis, serializer, error):
    app = Celery(backend=shared_redis.url, set_as_current=False)
    app.conf.update(result_serializer=serializer, accept_content=[serializer])
    task_id = f"{serializer}-{type(error).__name__}"
    app.backend.mark_as_failure(task_id, error)
    back = app.backend.get_result(task_id)
    assert isinstance(back, ThrottleError)
    assert (type(back), str(back)) == (type(error), str(error))
    for name in "rule", "retry_after", "delay":
        assert getattr(back, name, 0) == getattr(error, name, 0)


@pytest.mark.parametrize(
    ("delay", "seconds"),
    [
        *[(value, 120) for value in (120, "120", " 120 ", b"120", "2m", timedelta(minutes=2))],
        ("0.25", 0.25),
        (-3, None),
        ("Sun, 06 Nov 1994 08:49:37 GMT", None),
        *[
            (value, None)
            for value in (None, "", "soon", "nan", 1e30, "9" * 500, "Sun, 99 Nov 1994")
        ],
    ],
    ids=lambda value: str(value)[:20],
)
def test_retry_after_reads_a_header(delay, seconds):
    assert RetryAfter(delay).delay == seconds


@pytest.mark.parametrize("form", [None, "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"])
def test_retry_after_reads_all_three_http_dates(form):
    then = time.time() + 3600
    text = time.strftime(form, time.gmtime(then)) if form else formatdate(then, usegmt=True)
    assert RetryAfter(text).delay == pytest.approx(3600, abs=60)


def test_retry_after_reads_a_unix_time():
    then = int(time.time()) + 3600
    assert [RetryAfter(form(then)).delay for form in (int, str)] == pytest.approx(
        [3600] * 2, abs=60
    )


def test_without_a_delay_it_backs_off():
    assert [RetryAfter()._seconds(n) for n in (0, 1, 2, 8, 9, 10**6)] == [1, 2, 4, 256, 300, 300]


def test_an_invalid_rule_is_a_value_error():
    assert issubclass(throttle.InvalidRule, ValueError)
