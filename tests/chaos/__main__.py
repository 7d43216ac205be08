"""The long chaos run: `python -m tests.chaos`."""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import sabotage
from tests.chaos.faults import FAULTS
from tests.chaos.run import judge, plan, run


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    add = parser.add_argument
    add("--jobs", type=int, default=1_000_000)
    add("--rounds", type=int, default=6, help="how often each fault strikes")
    add("--store", choices=FAULTS, default="cluster")
    add("--replicas", type=int, choices=(0, 1), help="throttle_replicas, in place of its default")
    add("--only", metavar="FAULT", nargs="+", help="leave out all other faults")
    add("--break", dest="sabotage", choices=sabotage.KINDS, help="the run should then fail")
    add("--seed", type=int, default=random.randrange(10**6))
    add("--folder", type=Path, help="where to keep the history and the logs")
    add("--judge", type=Path, metavar="FOLDER", help="judge a run that has ended, and run nothing")
    options = parser.parse_args()
    if options.judge and not (options.judge / "history").is_file():
        parser.error(f"{options.judge} has no history. Give the folder that a run has named.")
    if options.folder and (options.folder / "history").exists():
        parser.error(f"{options.folder} has a run's history already. Give a new folder.")
    if options.rounds < 1 or options.jobs < 1000 * options.rounds:
        parser.error("Give 1 round or more, and 1,000 jobs or more for each.")
    if options.replicas and options.store == "server":
        parser.error("A single server has no replica.")
    faults = plan(options.store, options.rounds, options.seed)
    if unknown := set(options.only or ()) - (names := {each.__name__ for each in faults}):
        parser.error(f"No fault is called {unknown.pop()}. Choose from: {', '.join(sorted(names))}")
    return options, [each for each in faults if each.__name__ in (options.only or names)]


def main():
    options, faults = parse()
    if options.judge:
        print(found := judge(options.judge))
        return bool(found.problems)
    folder = Path(options.folder or tempfile.mkdtemp(prefix="chaos-")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()

    def say(text):
        print(f"{time.monotonic() - began:>5.0f} s {text}", flush=True)

    say(f"Seed {options.seed}. The history and logs stay in {folder}.")
    setup = options.store, options.replicas, options.sabotage
    found = run(folder, options.jobs, faults, options.seed, *setup, say)
    say(f"Done.\n{found}")
    return bool(found.problems)


if __name__ == "__main__":
    sys.exit(main())
