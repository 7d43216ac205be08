"""The chart's arithmetic."""

from dataclasses import replace

from throttle.flower.chart import Scale, lay_out
from throttle.store.admin.snapshots import History


def steady(arrivals, starts):
    return History(1000, [arrivals] * 120, [starts] * 120)


def test_steps_keep_to_the_clock_and_are_rates():
    counts = [0, 0, 0, 10, 10, *[0] * 895]
    for passed in range(3):
        later = [*counts[passed:], *[0] * passed]
        chart = lay_out(History(1002 + passed, later, later), None)
        assert (chart.start, chart.step, chart.arrivals[:2]) == (1005, 5, [4, 0])


def test_a_towering_peak_leaves_the_starts_in_sight():
    assert not lay_out(steady(60, 20), 20).scale.is_root
    scale = lay_out(steady(2000, 20), 20).scale
    assert (scale.y(2000), scale.y(20), scale.y(0)) == (0, 90, 100)


def test_a_line_keeps_its_corners_and_has_gaps_for_what_is_unknown():
    assert Scale(20).line([0, 0, 0, 20, 20, 20]) == "M0.00 100L40.00 100L60.00 0L100.00 0"
    assert Scale(20).line([10, 10, None, 20, 20]) == "M0.00 50L25.00 50M75.00 0L100.00 0"


def test_a_limit_far_above_the_traffic_is_not_drawn():
    assert not lay_out(steady(2, 2), 500).limit_line
    assert lay_out(steady(0, 0), 500).limit_line


def test_a_saturated_cost_rule_reaches_its_limit():
    history = replace(steady(2, 2), units_arrived=[500.0] * 120, units_started=[500.0] * 120)
    chart = lay_out(history, 500)
    assert chart.is_in_units
    assert chart.limit_line == chart.scale.line(chart.starts)


def test_a_concurrency_limit_has_its_own_scale_once_it_has_moved():
    assert not lay_out(replace(steady(2, 2), limits=[80.0] * 120), None).limit_line
    chart = lay_out(replace(steady(2, 2), limits=[10.0] * 60 + [80.0] * 60), None)
    assert (chart.scale.top, chart.at_once.top) == (3, 100)
    assert chart.limit_line == "M0.00 90L49.58 90L50.42 20L100.00 20"
