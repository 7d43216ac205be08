"""A chaos run. The seed fixes the jobs and the faults, but not how processes interleave."""

import time
from random import Random

from tests.chaos import producer
from tests.chaos.checker import check_file
from tests.chaos.faults import FAULTS, upgrade
from tests.chaos.rig import Rig
from tests.chaos.workload import LIMITS, TASKS
from throttle.store import integrity

MOST_HELD = 3000  # Faults wait for the backlog to fall to this, so that they spread over the run.
FLOOD = 50  # The last jobs come all at once, and are sure to overflow their rule's backlog.


def plan(store, rounds, seed):
    """An upgrade from the last release, and then each fault once a round."""
    random, kinds = Random(f"faults {seed}"), FAULTS[store]
    return [upgrade, *(each for _ in range(rounds) for each in random.sample(kinds, len(kinds)))]


def run(
    folder, jobs, faults, seed, store="server", replicas=None, sabotage=None, say=lambda _: None
):
    """Each fault strikes while a burst of jobs comes in. Return the findings."""
    random, problems = Random(f"timing {seed}"), []
    with Rig(folder, store, replicas, sabotage) as rig:
        rig.open(is_released=faults[0] is upgrade)
        for done, fault in enumerate(faults):
            say(f"{rig.sent:>9,} jobs sent. Next: {fault.__name__}")
            count = max(1, (jobs - FLOOD - rig.sent) // (len(faults) - done))
            burst = rig.send(producer.send, count, TASKS, f"jobs {seed} {done}")
            time.sleep(random.uniform(0.3, 1))
            try:
                fault(rig, random)
            except Exception as error:  # The history is worth checking all the same.
                problems.append(f"{fault.__name__} could not be carried out: {error!r}")
                say(problems[-1])
            burst.result()
            rig.wait_ready()
            time.sleep(1)  # So that no fault excuses what the one before it did.
            rig.wait_backlog(MOST_HELD)
        rig.send(producer.send_alike, FLOOD, "refresh", "a", 0).result()
        rig.drain()
        say(f"{rig.hung} workers hung after SIGQUIT, and were killed.")
        layout = rig.throttler._directory().layout
        layout.require()
        problems += [fault for store in layout.answering() for fault in integrity.check(store)]
        for worker in rig.workers.values():
            for sign in ("Unexpected error in the throttler", "a bug in celery-throttler"):
                problems += [f"{worker.log} says: {sign}"] * (sign in worker.output)
    found = check_file(rig.path, LIMITS, parts=jobs // 50_000 + 1)
    found.problems += problems
    return found
