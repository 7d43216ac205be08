"""The properties on plain rules, with every option, and against a script broken on purpose."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.store.loads import OPTIONS, QUICK
from tests.store.test_properties import LOADS, check_load
from throttle.store.connection import linker


@settings(QUICK, max_examples=40)
@given(**LOADS)
def test_no_limit_is_exceeded_lines_keep_order_and_all_drains(
    shared_redis, shapes, uses, arrivals, slots
):
    check_load(shared_redis, shapes, uses, arrivals, slots)


@QUICK
@given(
    load=st.fixed_dictionaries(LOADS),
    options=st.lists(OPTIONS, min_size=4, max_size=4),
    sharing=st.sampled_from([{}, {"weight": lambda group: 1 + 2 * group}, {"unique": "user"}]),
    ahead=st.sampled_from([0, 0.05]),
)
def test_that_holds_with_every_option(shared_redis, load, options, sharing, ahead):
    check_load(shared_redis, **load, options=options, sharing=sharing, ahead=ahead)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("state.ahead = level + cost,", "state.ahead = level + cost / 2,"),
        ("math.max(clock, tonumber(stored[2]) or 0)", "clock"),
        ("'%012x', modules", "'%012x', 1e9 - modules"),
    ],
    ids=["undercharges", "trusts the clock", "reverses a line"],
)
def test_the_properties_notice_a_broken_script(shared_redis, monkeypatch, right, wrong):
    script = linker.assemble(False)
    assert right in script.text
    text = script.text.replace(right, wrong)
    broken = script._replace(text=text, sha=shared_redis.client.script_load(text))
    monkeypatch.setattr(linker, "assemble", lambda _: broken)

    @settings(QUICK, phases=[Phase.generate], max_examples=200, report_multiple_bugs=False)
    @given(**LOADS)
    def search(**load):
        check_load(shared_redis, **load)

    with pytest.raises(AssertionError):
        search()
