"""The chart's arithmetic, and how numbers read."""

import pytest

from throttle.flower import words
from throttle.flower.chart import lay_out
from throttle.store.snapshots import History


def steady(arrivals, starts):
    return History(1000, [arrivals] * 120, [starts] * 120)


def test_steps_keep_to_the_clock_and_are_rates():
    counts = [0, 0, 0, 10, 10, *[0] * 895]
    for passed in range(3):
        later = [*counts[passed:], *[0] * passed]
        chart = lay_out(History(1002 + passed, later, later), None)
        assert (chart.start, chart.step, chart.arrivals[:2]) == (1005, 5, [4, 0])


def test_a_towering_peak_leaves_the_starts_in_sight():
    assert not lay_out(steady(60, 20), 20).is_root_scale
    chart = lay_out(steady(2000, 20), 20)
    assert (chart.y(2000), chart.y(20), chart.y(0)) == (0, 90, 100)


def test_a_line_keeps_its_corners():
    chart = lay_out(steady(2000, 2000), None)
    line = chart.line([0, 0, 0, 2000, 2000, 2000])
    assert line == "M0.00 100L40.00 100L60.00 " + f"{chart.y(2000):g}L100.00 {chart.y(2000):g}"


def test_a_limit_far_above_the_traffic_is_not_drawn():
    assert lay_out(steady(2, 2), 500).limit is None
    assert lay_out(steady(0, 0), 500).limit == 500


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (1.26, "1.3 s"), (59.6, "1 min"), (3725, "1 h 2 min"), (90000, "1 d 1 h")],
)
def test_lengths_of_time(seconds, text):
    assert words.span(seconds) == text


@pytest.mark.parametrize(
    ("per_second", "text"), [(0, "0/s"), (98.04, "98/s"), (12345.6, "12,346/s"), (1 / 60, "1/min")]
)
def test_paces(per_second, text):
    assert words.pace(per_second) == text
