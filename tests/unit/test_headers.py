"""What `follow` and `RetryAfter` read in a reply, in the forms that providers document."""

import pickle
from datetime import datetime, timedelta, timezone
from email import message_from_string
from email.utils import formatdate

import pytest

from throttle import InvalidRule, LeakyBucket, RetryAfter
from throttle.rules.permits import current_permits
from throttle.rules.quotas import Quota
from throttle.testing import recorded

NOW = 1_893_456_000  # 2030-01-01 00:00:00 UTC, a Tuesday.
OPENAI = {
    "x-ratelimit-limit-requests": "60",
    "x-ratelimit-remaining-requests": "59",
    "x-ratelimit-reset-requests": "20ms",
    "x-ratelimit-remaining-tokens": "149984",
    "x-ratelimit-reset-tokens": "6m0s",
}
AZURE = {"x-ratelimit-remaining-requests": "-1", "x-ratelimit-remaining-tokens": "900"}
ANTHROPIC = {
    f"anthropic-ratelimit-{quota}-{field}": value
    for n, quota in enumerate(["requests", "tokens", "input-tokens", "output-tokens"], 1)
    for field, value in [("remaining", f"{n}00"), ("reset", f"2030-01-01T00:00:0{n}Z")]
}
POLICIES = {"RateLimit": '"burst";r=50;t=30, "daily;a,b";r=7;pk=:dHJpYWw=:;t=3600'}

BRAVE = {"X-RateLimit-Remaining": "0, 1985", "X-RateLimit-Reset": "1, 1400000"}
X = {
    f"x-{family}-{field}": str(value)
    for family, left, reset in [
        ("rate-limit", 99, 900),
        ("user-limit-24hour", 0, 40_000),
        ("app-limit-24hour", 12, 50_000),
    ]
    for field, value in [("limit", 100), ("remaining", left), ("reset", NOW + reset)]
}
MISTRAL = {
    "x-ratelimit-remaining-req-minute": "717",
    "x-ratelimit-remaining-req-10-second": "2",
    "x-ratelimit-remaining-tokens-minute": "4999911",
    "x-ratelimit-remaining-tokens-month": "12",
    "x-ratelimit-tokens-query-cost": "52",
}


def github(remaining, reset):
    return {"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": reset}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr("time.time", lambda: NOW)


@pytest.fixture
def followed():
    class Permit(list):
        def follow(self, rule, quotas):
            self.quotas = quotas
            self.append(quotas[0][:2])  # The one with the least left.
            return True

    outer, inner = Permit(), Permit()
    token = current_permits.set((outer, inner))
    yield inner
    current_permits.reset(token)
    assert outer == []


@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.encode])
@pytest.mark.parametrize(
    ("headers", "quota", "expected"),
    [
        ({"RateLimit": '"default";r=50;t=30'}, None, (50, 30)),
        ({"RateLimit": '"default"; r=999; pk=:dHJpYWw=:'}, None, (999, None)),
        (POLICIES, None, (7, 3600)),
        (POLICIES, "burst", (50, 30)),
        ({"RateLimit": "limit=100, remaining=50, reset=5"}, None, (50, 5)),
        ({"RateLimit-Remaining": "50", "RateLimit-Reset": "30"}, None, (50, 30)),
        ({"ratelimit-remaining": "76;w=21600"}, None, (76, None)),
        (github("4987", str(NOW + 90)), None, (4987, 90)),
        (github("0", f"{NOW + 90}500"), "requests", (0, 90.5)),
        (github(3, 90), None, (3, 90)),
        (github("299.0", str(NOW - 5)), None, (299, 0)),
        (github("5, 4", "30, 31"), None, (4, 31)),
        (github("5, 4", "30"), None, (4, 30)),
        (github("120,120", "9"), None, (120, 9)),
        (github("4,999", ""), None, (4999, None)),
        ({"X-Rate-Limit-Remaining": "5", "X-Rate-Limit-Reset": "9"}, None, (5, 9)),
        ({**github("4", f"{NOW + 9}.123"), "X-RateLimit-Reset-After": "1.250"}, None, (4, 1.25)),
        (OPENAI, None, (59, 0.02)),
        (OPENAI, "Tokens", (149984, 360)),
        (AZURE, "tokens", (900, None)),
        ({"x-ratelimit-remaining-tokens": "9"}, None, (9, None)),
        (ANTHROPIC, None, (100, 1)),
        (ANTHROPIC, "tokens", (200, 2)),
        (ANTHROPIC, "input-tokens", (300, 3)),
        (ANTHROPIC, "output_tokens", (400, 4)),
        ({"X-Shopify-Shop-Api-Call-Limit": "32/40"}, None, (8, None)),
        ({"X-Shopify-Shop-Api-Call-Limit": "41/40"}, None, (0, None)),
    ],
)
def test_follow_reads_each_family(followed, caplog, case, headers, quota, expected):
    LeakyBucket("1/s").follow({case(name): headers[name] for name in headers}, quota=quota)
    assert (followed, caplog.messages) == ([expected], [])


def test_follow_takes_values_outright_and_before_the_headers(followed):
    rule = LeakyBucket("1/s")
    rule.follow(remaining=0)
    rule.follow(remaining="12", resets_in="1min")
    rule.follow(github("5", "30"), resets_in=9)
    rule.follow(github("5", "30"), remaining=2)
    assert followed == [(0, None), (12, 60), (5, 9), (2, 30)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "remaining=None"),
        ({"remaining": "many"}, "remaining='many'"),
        ({"remaining": -1}, "remaining=-1"),
        ({"headers": {}}, "no rate-limit header"),
        ({"headers": 429}, "not a mapping"),
        ({"headers": AZURE}, "x-ratelimit-remaining-requests: '-1'"),
        ({"headers": OPENAI, "quota": "images"}, "only ['requests', 'tokens']"),
        *[
            ({"headers": github(bad, "1")}, "gives no count")
            for bad in ("", "nan", "inf", None, "a\nb", "9" * 10**6)
        ],
        ({"headers": {"RateLimit": '";' * 1000}}, "gives no count"),
        ({"headers": {"X-Shopify-Shop-Api-Call-Limit": "32"}}, "gives no count"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_be_followed_changes_nothing_and_logs_one_line(followed, caplog, given, cause):
    rule = LeakyBucket("1/s")
    for _ in range(3):
        rule.follow(**given)
    [line] = caplog.messages
    assert cause in line
    assert "\n" not in line
    assert followed == []


@pytest.mark.parametrize(
    ("delay", "seconds"),
    [
        *[
            (text, 120)
            for text in (
                *("2030-01-01T00:02:00Z", "2030-01-01t01:02:00+01:00", "2030-01-01 00:02:00"),
                *("2029-12-31T19:02:00.000000000-0500", f"{NOW + 120}000", (NOW + 120) * 1000),
                *("120, 120", "120,120", "60, 120, 5", "2m0s", "120.000s", "2m, 2m"),
                "Tue, 01 Jan 2030 00:01:00 GMT, Tue, 01 Jan 2030 00:02:00 GMT",
                "Tue, 01 Jan 2030 00:01:00 GMT, 120",
                "Tues, 01 Jan 2030 00:02:00 GMT",
            )
        ],
        ("10,000", 10_000),
        ({"Retry-After": "60,120"}, 120),
        *[(text, 120) for text in ("60,120", b"60,120", "120,60", "1,120,100", '"120"')],
        *[(text, 1.5) for text in ("1.500", "1.500s", "1,500 ms")],
        *[(tiny, 0.001) for tiny in ("500µs", "1.5µs".encode(), "20ns")],
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 2),
        ({"Retry-After": "soon", "Retry-After-Ms": "1500"}, 1.5),
        ({"retry-after": "0", **github("0", "30")}, 30),
        ({"retry-after": "0", "retry-after-ms": "400"}, 0.4),
        (BRAVE, 1),
        (X, 40_000),
        (message_from_string("Retry-After: 5\nRetry-After: 7\n"), 7),  # As from urllib.
        (github("0", str(NOW + 90)), 90),
        ({**OPENAI, "x-ratelimit-remaining-requests": "0"}, 0.02),
        (OPENAI | {f"x-ratelimit-remaining-{each}": "0" for each in ("requests", "tokens")}, 360),
        ({**ANTHROPIC, "anthropic-ratelimit-input-tokens-remaining": "0"}, 3),
        ({"RateLimit": '"a";r=0;t=30, "b";r=9;t=3600'}, 30),
        *[(nothing, None) for nothing in (None, {}, OPENAI, AZURE, {"X-RateLimit-Remaining": "0"})],
    ],
    ids=lambda value: str(value)[:40],
)
def test_retry_after_finds_the_real_delay(caplog, delay, seconds):
    assert (RetryAfter(delay).delay, caplog.messages) == (seconds, [])


@pytest.mark.parametrize(
    "delay",
    [
        "soon",
        "120, soon",
        "2030-13-01T00:00:00Z",
        {"Retry-After": "soon"},
        {"retry-after-ms": "nan"},
        github("0", "soon"),
    ],
    ids=str,
)
def test_retry_after_logs_what_it_cannot_read(caplog, delay):
    assert RetryAfter(delay).delay is None
    [line] = caplog.messages
    assert "cannot read" in line


def test_retry_after_checks_and_keeps_its_options():
    back = pickle.loads(pickle.dumps(RetryAfter(5, keep_place=False, max_deliveries=3)))
    assert (back.delay, back.keep_place, back.max_deliveries) == (5, False, 3)
    for bad in {"keep_place": "no"}, {"max_deliveries": 0}, {"max_deliveries": 1.5}:
        with pytest.raises(InvalidRule, match=next(iter(bad))):
            RetryAfter(**bad)


@pytest.mark.parametrize(
    ("headers", "quota", "expected"),
    [
        (POLICIES, None, [Quota(7, 3600, "daily;a,b"), Quota(50, 30, "burst")]),
        (
            {"RateLimit": '"requests";r=5;t=1, "day";r=6;t=99, "tokens";r=1;t=1'},
            None,
            [Quota(5, 1), Quota(6, 99, "day")],
        ),
        ({**github(9, 30), "X-RateLimit-Resource": "search"}, None, [Quota(9, 30, "search")]),
        ({**github(9, 30), "X-RateLimit-Resource": "core"}, "core", [Quota(9, 30, "core")]),
        (BRAVE, None, [Quota(0, 1), Quota(1985, 1_400_000, "requests-2")]),
        (github("1,985", "1,1400000"), None, [Quota(1, 1), Quota(985, 1_400_000, "requests-2")]),
        (github("-1, 5", "1, 60"), None, [Quota(5, 60, "requests-2")]),
        ({**github("49, 0", "1, 1400000"), "X-RateLimit-Limit": "50, 0"}, None, [Quota(49, 1)]),
        (
            github("1, 2", "Tue, 01 Jan 2030 00:01:00 GMT, Tue, 01 Jan 2030 00:02:00 GMT"),
            None,
            [Quota(1, 60), Quota(2, 120, "requests-2")],
        ),
        (
            X,
            None,
            [
                Quota(0, 40_000, "user-24hour", 86_400),
                Quota(12, 50_000, "app-24hour", 86_400),
                Quota(99, 900),
            ],
        ),
        (MISTRAL, None, [Quota(2, None, "req-10-second", 10), Quota(717, None, "req-minute", 60)]),
        (MISTRAL, "req-minute", [Quota(717, None, "req-minute", 60)]),
        (
            MISTRAL,
            "tokens",
            [
                Quota(12, None, "tokens-month", 31 * 86_400),
                Quota(4999911, None, "tokens-minute", 60),
            ],
        ),
        ({"X-RateLimit-Remaining-Hour": "4"}, None, [Quota(4, None, "hour", 3600)]),
        (OPENAI, "tokens", [Quota(149984, 360, "tokens", refills=True)]),
    ],
)
def test_follow_passes_on_each_quota(followed, caplog, headers, quota, expected):
    LeakyBucket("1/s").follow(headers, quota=quota)
    assert (followed.quotas, caplog.messages) == (expected, [])


@pytest.mark.parametrize(
    "text",
    [
        *("2030-01-01T00:02Z", "2030-01-01T01:02+01", "2030-01-01 00:02", "20300101T000200Z"),
        *("2030-01-01T05:32:00+05:30[Asia/Kolkata]", "2030-01-01 01:02:00 +0100 CET"),
        *("2030-01-01 00:02:00 GMT", "2030/01/01 00:02:00", "Jan 1, 2030 00:02:00 UTC"),
        "Tue Jan 01 2030 01:02:00 GMT+0100 (Central European Standard Time)",
        *(f"{NOW + 120}000000", f"{NOW + 120}000000000", "PT2M"),
    ],
)
def test_a_reset_is_read_in_many_spellings(followed, text):
    LeakyBucket("1/s").follow(github("0", text))
    assert followed == [(0, pytest.approx(120))]
    assert RetryAfter(text).delay == pytest.approx(120)


@pytest.mark.parametrize(
    "given", [{"headers": github(5, "soon")}, {"remaining": 5, "resets_in": "soon"}]
)
def test_a_reset_that_cannot_be_read_is_logged(followed, caplog, given):
    LeakyBucket("1/s").follow(**given)
    assert followed == [(5, None)]
    assert "cannot read the reset 'soon'" in caplog.text


@pytest.mark.parametrize("skew", [-3600, -5, 5, 3600])
def test_moments_are_read_against_the_date_of_the_reply(followed, skew):
    date, then = {"Date": formatdate(NOW + skew, usegmt=True)}, NOW + skew + 30
    LeakyBucket("1/s").follow(date | github(0, then))
    assert followed == [(0, 30)]
    assert RetryAfter(date | github(0, then)).delay == 30
    assert RetryAfter(date | {"Retry-After": formatdate(then, usegmt=True)}).delay == 30


@pytest.mark.parametrize("date", [formatdate(NOW, usegmt=True), "today", "0", ""])
def test_our_own_clock_holds_if_the_date_agrees_or_is_unreadable(monkeypatch, date):
    monkeypatch.setattr("time.time", lambda: NOW + 0.75)
    assert RetryAfter({"Date": date} | github(0, NOW + 1)).delay == 0.25


@pytest.mark.parametrize(
    "delay",
    [
        *(0, -3, "0", "0, 0", "0s", b"0", timedelta(0), NOW - 1, formatdate(NOW, usegmt=True)),
        datetime.fromtimestamp(NOW - 1, timezone.utc),
        *({"Retry-After": "0"}, {"retry-after-ms": "0"}, {"RateLimit": '"a";r=0;t=0'}),
        github(0, NOW - 1),
    ],
    ids=str,
)
def test_a_wait_that_is_over_backs_off(caplog, delay):
    request = RetryAfter(delay)
    assert (request.delay, caplog.messages) == (None, [])
    assert [request._seconds(earlier) for earlier in range(4)] == [1, 2, 4, 8]


def test_a_tiny_wait_that_never_helps_backs_off():
    waits = [RetryAfter("20ms")._seconds(earlier) for earlier in range(25)]
    assert waits[:13] == [0.02] * 10 + [1, 2, 4]
    assert sum(waits) > 1800
    assert RetryAfter(1)._seconds(24) == 1


@pytest.mark.parametrize(("text", "cost"), [("1.500", 1.5), ("1,500", 1500), (" 52 ", 52)])
def test_settle_reads_a_header(text, cost):
    with recorded() as calls:
        LeakyBucket("1/s").settle(text)
    assert calls[0].cost == cost
