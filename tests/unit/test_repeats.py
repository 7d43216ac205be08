"""Stamps, and what makes two jobs repeats."""

import time
from decimal import Decimal
from unittest.mock import patch

import pytest
from celery import Celery, signals

from tests.support.world import make_plan
from throttle import throttled
from throttle.jobs.stamps import HEADER, read_stamp
from throttle.rules.keys import to_key


def run(*args, **kwargs):
    pass


@pytest.fixture(params=[1, 2], ids="protocol {}".format)
def app(request):
    app = Celery("stamps", broker="memory://", set_as_current=False)
    app.conf.task_protocol = request.param
    app.task(name="stamps.held", shared=False)(throttled("1/s")(run))
    app.task(name="stamps.plain", shared=False)(run)
    app.finalize()
    yield app
    app.close()


def send(app, name="stamps.held", **options):
    """Return the stamp of the message."""
    seen = []

    def note(headers, **_):
        seen.append(read_stamp(headers))

    signals.before_task_publish.connect(note)  # It runs after the one that stamps.
    try:
        app.send_task(name, **options)
    finally:
        signals.before_task_publish.disconnect(note)
    return seen[0]


def test_all_is_stamped_but_what_is_known_to_be_unthrottled(app):
    began = time.time()
    known, unknown = send(app), send(app, "stamps.elsewhere")
    assert began <= known.sent / 1e6 <= unknown.sent / 1e6 <= time.time()
    assert known.machine == unknown.machine
    assert send(app, "stamps.plain") is None


def test_a_retry_keeps_its_stamp_and_a_child_does_not(app):
    headers = {HEADER: "10 web hidden"}
    assert send(app, retries=1, headers=headers) == read_stamp(headers)
    child = send(app, headers=headers)
    assert (child.sent > 16, child.hides_arguments) == (True, False)
    assert send(app, retries=1).sent == 0


def test_a_clock_that_has_stepped_back_counts_as_another_machine(app):
    with patch("time.time", return_value=time.time() + 60):
        before = send(app)
    assert before.machine != send(app).machine == send(app).machine


@pytest.mark.parametrize("app", [2], indirect=True)
def test_only_a_repr_of_the_producers_own_is_marked(app):
    call = {"args": ["x" * 5000, [[[[[1]]]]]], "kwargs": {"a": 2}}
    assert not send(app, **call).hides_arguments
    assert send(app, **call, argsrepr="(hidden)").hides_arguments
    assert send(app, **call, kwargsrepr="").hides_arguments
    for args in [1, "a"], ("it's", {"b": [None]}), ["wait..."]:
        assert not send(app, args=args).hides_arguments
        assert send(app, args=args, argsrepr="(1, '*')").hides_arguments
        assert send(app, args=args, headers={"argsrepr": "(1, '*')"}).hides_arguments


@pytest.mark.parametrize("text", [None, 5, "", "now", "f" * 30 + " web", "-1 web", ["1 web"]])
def test_a_garbled_stamp_is_a_missing_one(text):
    assert read_stamp({HEADER: text}) is None


def value(headers=None, **arguments):
    return make_plan("sync", "1/s", unique=True).throttled.unique_value(
        (), arguments, headers or {}
    )


@pytest.mark.parametrize("rows", [1, 20_000])
def test_the_apps_own_headers_tell_calls_apart(rows):
    own = [{}, {"tenant": 1}, {"tenant": 2}, {"x-tenant": 1}, {"headers": {"tenant": 1}}]
    own += [{"stamps": {"tenant": 1}}, {"tenant": 0}]
    assert len({value(headers, rows=[0] * rows) for headers in own}) == len(own)


def test_celerys_the_brokers_and_tracers_headers_do_not(app):
    message = app.amqp.create_task_message("id", "stamps.held", (), {}, expires=5)
    fields = message.headers or message.body
    names = "traceparent baggage sentry-trace X-B3-TraceId x-datadog-parent-id CORRELATION_ID"
    foreign = dict.fromkeys([*names.split(), "x-death", HEADER, "throttle_reservation"], "1")
    assert value({**fields, **foreign, "headers": foreign}, id=1) == value(id=1)


def test_large_arguments_are_told_apart_by_their_values():
    def rows(last):
        return [{"n": n, "name": f"row{n % 3}"} for n in range(9000)] + [last]

    shared = [{"n": n, "name": ("row0", "row1", "row2")[n % 3]} for n in range(9000)]
    assert value(rows=rows(1), id=1) == value(rows=[*shared, 1], id=1)
    assert len({value(rows=rows(last)) for last in (1, 2, "1", True, {1: 1}, {"1": 1})}) == 6


@pytest.mark.parametrize(
    ("text", "key"),
    [
        *[("7.00", "7"), ("1E+3", "1000"), ("19.90", "19.9"), ("0.00001", "1e-05"), ("-0.0", "0")],
        ("12345678901234567890123456789012", "12345678901234567890123456789012"),
        ("1.0000000000000000001", "1.0000000000000000001"),
        ("0.1234567890123456789100", "0.12345678901234567891"),
        ("12345678901234567890.5", "12345678901234567890.5"),
        ("1.0E-400", "1E-400"),
    ],
)
def test_a_decimal_keeps_every_digit(text, key):
    assert to_key(Decimal(text)) == key
