"""The chart's arithmetic."""

from dataclasses import replace

from throttle.flower.chart import Scale, lay_out
from throttle.store.admin.snapshots import History


def steady(arrivals, starts, limit=None):
    return History(1000, [arrivals] * 120, [starts] * 120, limits=[limit] * 120)


def test_steps_keep_to_the_clock_and_are_rates():
    counts = [0, 0, 0, 10, 10, *[0] * 895]
    for passed in range(3):
        later = [*counts[passed:], *[0] * passed]
        chart = lay_out(History(1002 + passed, later, later), is_rate=False)
        assert (chart.start, chart.step, chart.arrivals[:2]) == (1005, 5, [4, 0])


def test_a_towering_peak_leaves_the_starts_in_sight():
    assert not lay_out(steady(60, 20, 20), is_rate=True).scale.is_root
    scale = lay_out(steady(2000, 20, 20), is_rate=True).scale
    assert (scale.y(2000), scale.y(20), scale.y(0)) == (0, 90, 100)


def test_a_line_keeps_its_corners_and_has_gaps_for_what_is_unknown():
    assert Scale(20).line([0, 0, 0, 20, 20, 20]) == "M0.00 100L40.00 100L60.00 0L100.00 0"
    assert Scale(20).line([10, 10, None, 20, 20]) == "M0.00 50L25.00 50M75.00 0L100.00 0"


def test_a_limit_far_above_the_traffic_is_not_drawn():
    assert not lay_out(steady(2, 2, 500), is_rate=True).limit_line
    assert lay_out(steady(0, 0, 500), is_rate=True).limit_line


def test_a_saturated_cost_rule_reaches_its_limit():
    history = replace(steady(2, 2, 500), units_arrived=[500.0] * 120, units_started=[500.0] * 120)
    chart = lay_out(history, is_rate=True)
    assert chart.is_in_units
    assert chart.limit_line == chart.scale.line(chart.starts)


def test_a_short_override_leaves_a_trace_and_no_limit_a_gap():
    limits = [5, 50, 5, 5, 5, *[5] * 890, *[None] * 5]
    chart = lay_out(History(1000, [0] * 900, [0] * 900, limits=limits), is_rate=True)
    assert (chart.limits[:2], chart.limits[-1], chart.at_once) == ([14, 5], None, None)


def test_a_concurrency_limit_has_its_own_scale_once_it_has_moved():
    assert not lay_out(replace(steady(2, 2), limits=[80.0] * 120), is_rate=False).limit_line
    chart = lay_out(replace(steady(2, 2), limits=[10.0] * 60 + [80.0] * 60), is_rate=False)
    assert (chart.scale.top, chart.at_once.top) == (3, 100)
    assert chart.limit_line == "M0.00 90L49.58 90L50.42 20L100.00 20"
