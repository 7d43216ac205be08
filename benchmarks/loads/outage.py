"""An nginx that takes 60/min and is down for 5 minutes, under a ceiling of 60/min.

After a minute to learn, it answers 503 with no delay. The minute that is measured begins with the
first call that it answers again.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.downstream.tasks import ADAPTIVE, OK, Caller
from benchmarks.downstream.trial import Trial
from benchmarks.figures import Figure, Measure
from benchmarks.nginx import Nginx

USED_AFTER = Measure("% used in the minute from the first answer")
WHILE_DOWN = Measure("calls while it is down")
UNTIL_ANSWER = Measure("from its return to the first answer, s")
LONGEST_SILENCE = 400  # The longest back-off, and one call's interval at the floor.


def run(bench: Bench) -> Iterator[Figure]:
    rate = bench.size(1, 100)
    learn, outage, minute = bench.size((60, 300, 60), (0.5, 0.5, 0.5))
    nginx = Nginx(bench, [rate], burst=5, directives="if (-f $request_filename) { return 503; }")
    trial, mended = Trial(bench, Caller(ADAPTIVE, nginx.port, rate), [rate]), learn + outage
    trial.run_until(learn)
    (nginx.folder / "0").touch()
    trial.run_until(mended)
    (nginx.folder / "0").unlink()

    def answers() -> list[float]:
        calls = trial.calls(mended, trial.now)
        return [call.time - trial.began for call in calls if call.status == OK]

    trial.run_until(mended + LONGEST_SILENCE, lambda: bool(answers()))
    first = min(answers(), default=trial.now)
    trial.run_until(first + minute)
    used = trial.served(first, first + minute) / (rate * minute)
    yield trial.figure(USED_AFTER, 100 * used, at_least=80)
    yield trial.figure(WHILE_DOWN, len(trial.calls(learn, mended)))
    yield trial.figure(UNTIL_ANSWER, first - mended)
    if not bench.quick:
        yield trial.undone()
