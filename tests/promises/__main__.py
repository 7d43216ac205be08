"""Many more seeds, or the story of one: `python -m tests.promises`."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness.redis_server import RedisServer
from tests.promises.checks import find_breaches
from tests.promises.draws import compose, draw
from tests.promises.player import Player


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.promises")
    add = parser.add_argument
    add("--seeds", type=int, default=1000, help="how many to run")
    add("--first", type=int, default=0, help="the seed to begin with")
    add("--replay", type=int, metavar="SEED", help="run only this one, and tell its story")
    add("--options", nargs="+", metavar="NAME", help="a kind and options, in place of those drawn")
    return parser.parse_args()


def tell(history, breaches):
    for entry in sorted([*history.events, *breaches], key=lambda each: each.time):
        print(f">>> {entry}" if entry in breaches else entry)


def main():
    options, failed = parse(), 0
    is_replay = options.replay is not None
    seeds = [options.replay] if is_replay else range(options.first, options.first + options.seeds)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        for seed in seeds:
            scenario = compose(options.options, seed) if options.options else draw(seed)
            try:
                history = Player(server.url, scenario).play()
            except Exception as error:
                error.args = (f"In seed {seed}", *error.args)
                raise
            breaches = find_breaches(scenario, history)
            failed += bool(breaches)
            if is_replay:
                tell(history, breaches)
            if breaches or is_replay:
                title = f"Seed {seed}: {' '.join(scenario.options)}"
                print(title, *breaches, sep="\n  ", flush=True)
    print(f"{failed} of {len(seeds)} seeds broke a promise.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
