"""A chaos run. The seed fixes the jobs and the faults, but not how processes interleave."""

import time
from contextlib import contextmanager
from random import Random

from tests.chaos import producer
from tests.chaos.checker import check_file
from tests.chaos.faults import FAULTS, upgrade
from tests.chaos.history import write
from tests.chaos.rig import Rig
from tests.chaos.workload import LIMITS, TASKS
from throttle.store.admin import integrity

MOST_HELD = 3000  # Faults wait for the backlog to fall to this, so that they spread over the run.
FLOOD = 50  # The last jobs come all at once, and are sure to overflow their rule's backlog.
SIGNS_OF_BUGS = "Unexpected error in the throttler", "a bug in celery-throttler"


def plan(store, rounds, seed):
    """An upgrade from the last release, and then each fault once a round."""
    random, kinds = Random(f"faults {seed}"), FAULTS[store]
    return [upgrade, *(each for _ in range(rounds) for each in random.sample(kinds, len(kinds)))]


def run(
    folder, jobs, faults, seed, store="server", replicas=None, sabotage=None, say=lambda _: None
):
    """Each fault strikes while a burst of jobs comes in. Return the findings."""
    random = Random(f"timing {seed}")

    def complain(text):
        write(rig.path, "problem", text=text)
        say(text)

    @contextmanager
    def attempt(what):
        try:
            yield
        except Exception as error:  # The history is worth judging all the same.
            complain(f"{what} could not be carried out: {error!r}")

    with Rig(folder, store, replicas, sabotage) as rig:
        rig.open(is_released=faults[0] is upgrade)
        with attempt("The run"):
            for done, fault in enumerate(faults):
                say(f"{rig.sent:>9,} jobs sent. Next: {fault.__name__}")
                count = max(1, (jobs - FLOOD - rig.sent) // (len(faults) - done))
                burst = rig.send(producer.send, count, TASKS, f"jobs {seed} {done}")
                time.sleep(random.uniform(0.3, 1))
                with attempt(fault.__name__):
                    fault(rig, random)
                with attempt("A burst"):
                    burst.result()
                rig.wait_ready()
                time.sleep(1)  # So that no fault excuses what the one before it did.
                rig.wait_backlog(MOST_HELD)
            rig.send(producer.send_alike, FLOOD, "refresh", "a", 0).result()
        with attempt("The drain"):
            rig.drain()
            while rig.throttler.replay(reason="exhausted"):
                rig.wait_drained()
            rig.list_failed()
        with attempt("The check of the store"):
            layout = rig.throttler._connection.directory().layout
            layout.require()
            for each in layout.answering():
                for text in integrity.check(each):
                    complain(text)
        for log in folder.glob("*.log"):
            for sign in SIGNS_OF_BUGS:
                if sign in log.read_text(errors="replace"):
                    complain(f"{log} says: {sign}")
        write(rig.path, "finished", jobs=rig.sent, hung=rig.hung)
    return judge(folder)


def judge(folder):
    """Return the findings of the run that this folder has the history of. It changes nothing."""
    return check_file(folder / "history", LIMITS)
