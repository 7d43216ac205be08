"""The long chaos run: `python -m tests.chaos`."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--jobs", type=int, default=20_000)
parser.add_argument("--rounds", type=int, default=5, help="how often each fault strikes")
parser.add_argument("--seed", type=int, default=random.randrange(10**6))
options = parser.parse_args()
if options.rounds < 1 or options.jobs < 1000 * options.rounds:
    parser.error("Give 1 round or more, and 1,000 jobs or more for each.")

folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
print(f"Seed {options.seed}. If the run fails, its history and logs stay in {folder}.", flush=True)
found = run(folder, options.jobs, options.rounds, options.seed)
print(f"{found}\n{time.monotonic() - began:>7.0f} seconds")
if found.problems:
    sys.exit(1)
shutil.rmtree(folder)
