"""The declared rate is twice the downstream's real one."""

import os
import subprocess
import sys

import pytest

from workers.demo.stack import ROOT, Stack

JOBS, SLOTS = 80, 6


def pauses(calls):
    """Return the calls that came within each pause, after the one that set it off."""
    found, until = [], 0
    for call in calls:
        if call.at < until:
            found[-1].append(call)
        elif call.retry_after:
            found.append([])
            until = call.at + call.retry_after
    return found


@pytest.mark.parametrize(
    ("task", "account"), [("send_evenly", "evenly"), ("send_in_bursts", "in-bursts")]
)
def test_every_job_succeeds_once_and_all_workers_keep_each_pause(task, account):
    with Stack() as stack:
        stack.start("--rate=12.5", "--burst=4", workers=3)
        producer = [sys.executable, "-m", "workers.producer", task, f"--jobs={JOBS}"]
        subprocess.run(producer, env={**os.environ, **stack.env}, cwd=ROOT, check=True)

        def logs():
            return "".join(service.output for service in stack.services.values())

        stack.wait(lambda: logs().count("succeeded in") >= JOBS, "every job to succeed")
        calls, output = stack.calls(account), logs()

    delivered = sorted(call.subject for call in calls if not call.retry_after)
    assert delivered == sorted(f"reader-{number + 1}@example.com" for number in range(JOBS))
    assert output.count("succeeded in") == JOBS
    assert "retry:" not in output

    intrusions = [len(pause) for pause in pauses(calls)]
    print("Calls within each pause:", intrusions)
    # Each other slot may have a call in flight, however slow the machine, but never a second.
    assert max(intrusions) <= SLOTS - 1
    # If only the refused worker stopped, the other two would call in every pause but the last.
    assert min(intrusions[:-1]) < 2
