from datetime import timedelta
from decimal import Decimal

import pytest

from throttle import Adapt, FixedWindow, InvalidRule, LeakyBucket, TokenBucket
from throttle.rules.quantities import Rate, parse_duration, parse_rate


@pytest.mark.parametrize(
    ("text", "count", "period"),
    [
        ("100/s", 100, 1),
        ("100/m", 100, 60),
        ("100/M", 100, 60),
        ("0.0167/s", 0.0167, 1),
        (".5/sec", 0.5, 1),
        ("100/10s", 100, 10),
        ("2/10ms", 2, 0.01),
        ("10,000 per day", 10_000, 86_400),
        ("10 000 PER  Day", 10_000, 86_400),
        ("10\u00a0000/d", 10_000, 86_400),
        ("1_000/5 minutes", 1000, 300),
        (" 5 / 1.5 hours\n", 5, 5400),
        ("3/1h 30min", 3, 5400),
        ("1e3/h", 1000, 3600),
        ("100 rpm", 100, 60),
        ("30,000TPM", 30_000, 60),
        ("5 qps", 5, 1),
        ("10r/s", 10, 1),
        ("1,000 requests per day", 1000, 86_400),
        ("100 emails a day", 100, 86_400),
        ("100 req./min", 100, 60),
        ("3 every 5 minutes", 3, 300),
        ("1/week", 1, 7 * 86_400),
        ("500/month", 500, 31 * 86_400),
        ("2000 per year", 2000, 366 * 86_400),
        ("10k/day", 10_000, 86_400),
        ("1.1 K requests daily", 1100, 86_400),
        ("2M tpm", 2_000_000, 60),
        ("2 million tokens per minute", 2_000_000, 60),
        ("5/PT30S", 5, 30),
        ("5/P1M", 5, 31 * 86_400),
        ("5 per P1DT1M", 5, 86_460),
    ],
)
def test_rates_as_people_type_them(text, count, period):
    assert parse_rate(text) == Rate(count, period)
    assert parse_rate(str(parse_rate(text))) == Rate(count, period)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("abc", "a count and a period"),
        ("100", "a count and a period"),
        ("1/s/s", "a count and a period"),
        ("-1/s", "above 0"),
        ("0/s", "above 0"),
        ("5/0s", "period must be"),
        ("5/-1s", "not a length of time"),
        ("5/10", "not a length of time"),
        ("nan/s", "not a finite"),
        ("inf/s", "not a finite"),
        ("1e999/s", "not a finite"),
        ("1,5/s", "ambiguous"),
        ("0,500/s", "ambiguous"),
        ("5/1,5s", "ambiguous"),
        ("5/fortnight", "not a unit"),
        ("1" * 10**6, "longer than"),
        (100, "not text"),
        (None, "not text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_rate_names_the_value_the_cause_and_the_fix(text, cause):
    with pytest.raises(InvalidRule, match=cause) as caught:
        parse_rate(text)
    assert str(text)[:20] in str(caught.value)
    assert '"100/s"' in str(caught.value)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    "value",
    [
        90,
        90.0,
        Decimal(90),
        "90",
        "90s",
        "1.5 MIN",
        "1m30s",
        "PT90S",
        "PT1M30S",
        timedelta(seconds=90),
    ],
)
def test_durations(value):
    assert parse_duration(value, "timeout") == 90


@pytest.mark.parametrize(
    "value", [-1, "-1s", "soon", "", True, float("nan"), "1,5s", "P", "PT", "P5S", 10**400, []]
)
def test_bad_durations(value):
    with pytest.raises(InvalidRule, match="timeout="):
        parse_duration(value, "timeout")


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: LeakyBucket("2.500/day"), "write 2500 or 2.5."),
        (lambda: LeakyBucket("\uff11.\uff10\uff10\uff10/h"), "write 1000 or 1."),
        (lambda: LeakyBucket("12.345 rpm"), "write 12345 or 12.3450."),
        (lambda: LeakyBucket("1.200.500/day"), "write 1200500."),
        (lambda: TokenBucket("1/s", burst="1.500"), "write 1500 or 1.5."),
        (lambda: LeakyBucket("1/s", during={"* 1 * * *": "2.500/h"}), "write 2500 or"),
        (lambda: LeakyBucket("1/s", adapt=Adapt("2.500/h")), "write 2500 or"),
        (lambda: LeakyBucket("1/s", adapt=Adapt(slower_than="1.500ms")), "write 1500 or"),
    ],
)
def test_a_point_that_may_mean_thousands_is_an_error_that_says_what_to_write(make, advice):
    with pytest.raises(InvalidRule) as caught:
        make()
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *[(text, float(text)) for text in ("2.5", "0.125", "12.3450", "1234.500", "2.500e3")],
        ("1,200.500", 1200.5),
        ("1 200.500", 1200.5),
    ],
)
def test_a_point_that_cannot_mean_thousands_is_a_decimal_point(text, count):
    assert parse_rate(f"{text}/h").count == count


def test_a_limit_reads_back_as_it_is_shown():
    assert LeakyBucket("12.3450/h").limit == "12.3450/h"


def test_a_fixed_window_takes_a_year_but_not_its_length_in_days():
    assert FixedWindow("2k per year").limit == "2000/year"
    with pytest.raises(InvalidRule, match="does not fit the clock"):
        FixedWindow("2000/366 days")
