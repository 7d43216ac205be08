"""From a seed to a scenario: a kind of rule, two or three keywords, and as many things that happen.

The first seeds are chosen so that between them they have every pair. All later ones are random.
"""

from functools import cache
from itertools import combinations
from random import Random

from tests.promises.options import OPTIONS, moment
from tests.promises.scenarios import KINDS, USERS, Code, Limit, Message, Scenario


def with_needs(names):
    found = set(names)
    for name in found & OPTIONS.keys():
        found |= with_needs(OPTIONS[name].needs)
    return found


def kinds_for(names):
    options = [OPTIONS[name] for name in names if name in OPTIONS]
    return tuple(kind for kind in KINDS if all(kind in each.kinds for each in options))


def is_possible(names):
    """`names` are options, and may include a kind."""
    names = with_needs(names)
    kinds, chosen = kinds_for(names), names & set(KINDS)
    if any(names & set(OPTIONS[name].excludes) for name in names - chosen):
        return False
    return len(chosen) <= 1 and chosen <= set(kinds) and len(kinds) > ("new_kind" in names)


def pairs_in(names):
    return set(combinations(sorted(names), 2))


def possible_pairs():
    return {pair for pair in pairs_in([*KINDS, *OPTIONS]) if is_possible(pair)}


def fill(names, rng, each_sort, wanted=frozenset()):
    """Add a kind and options to `names`, each time the one that gives the most `wanted` pairs."""
    keywords = [name for name, each in OPTIONS.items() if each.is_keyword]
    happenings = [name for name in OPTIONS if name not in keywords]
    for sort, count in (KINDS, 1), (keywords, each_sort), (happenings, each_sort):
        while len(set(names) & set(sort)) < count:
            drawn = with_needs(names)
            fitting = [x for x in sort if x not in drawn and is_possible([*names, x])]
            rng.shuffle(fitting)
            gains = {x: sum((min(x, y), max(x, y)) in wanted for y in drawn) for x in fitting}
            names = [*names, max(gains, key=gains.get)]
    return with_needs(names)


@cache
def covering_draws():
    rng, wanted, draws = Random(0), possible_pairs(), []
    while wanted:
        draws.append(fill(rng.choice(sorted(wanted)), rng, 3, wanted))
        wanted -= pairs_in(draws[-1])
    return draws


def traffic(rng):
    """A burst and then a stream, mostly Ann's. A few records are saved again and again."""
    times = [round(rng.uniform(1, 3), 3) for _ in range(30)] + [moment(rng) for _ in range(80)]
    return [
        Message(
            f"m{number}",
            sent,
            user=rng.choices(USERS, [7, 2, 1])[0],
            record=rng.randrange(2) if rng.random() < 0.3 else 100 + number,
        )
        for number, sent in enumerate(sorted(set(times)))
    ]


def compose(names, seed=0):
    """Make a scenario of a kind and some options."""
    names, rng = with_needs(names), Random(seed)
    [kind] = names & set(KINDS)
    options = [name for name in OPTIONS if name in names]
    limit = Limit(kind, 6, 4, rng.choice([6, 12]) if kind == "TokenBucket" else None)
    code = Code(limit, name=rng.choice([None, "api"]))
    scenario = Scenario(seed, (kind, *options), code, traffic(rng), kinds_for(names))
    scenario.deploy_at = rng.randrange(10, 50)
    for name in options:
        OPTIONS[name].apply(scenario, rng)
    return scenario


def draw(seed):
    if seed < len(covering_draws()):
        return compose(covering_draws()[seed], seed)
    rng = Random(f"options {seed}")
    return compose(fill([], rng, rng.choice([2, 3])), seed)
