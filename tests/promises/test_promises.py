"""Users get what they were promised, whatever the options. `python -m tests.promises` runs more."""

import pytest

from tests.promises.checks import find_breaches
from tests.promises.draws import covering_draws, draw, pairs_in, possible_pairs
from tests.promises.options import OPTIONS
from tests.promises.player import Player
from tests.promises.scenarios import KINDS

SEEDS = range(len(covering_draws()))
QUICK_SEEDS = 8  # tests/long has the rest.


def check_promises(url, seed):
    scenario = draw(seed)
    breaches = find_breaches(scenario, Player(url, scenario).play())
    assert not breaches, f"{breaches[0]}. Run `python -m tests.promises --replay {seed}`."


@pytest.mark.parametrize("seed", SEEDS[:QUICK_SEEDS])
def test_every_promise_is_kept(shared_redis, seed):
    check_promises(shared_redis.url, seed)


def test_these_seeds_draw_every_pair_that_can_be_declared():
    drawn = set().union(*(pairs_in(draw(seed).options) for seed in SEEDS))
    assert drawn == possible_pairs()
    never = {pair for pair in pairs_in(OPTIONS) - drawn if not {"host", "any_of"} & set(pair)}
    manners = pairs_in(["rolling", "rollback", "disagree"])  # A deploy has one.
    saving = pairs_in(["checkpoints", "batch"]) | pairs_in(["checkpoints", "batch_within"])
    assert never == manners | saving  # A batch can save no checkpoint.
    assert {name for pair in drawn for name in pair} == {*KINDS, *OPTIONS}
