import ast
import os
import subprocess
import sys

import pytest

import throttle
from workers.demo.runs import Run
from workers.demo.stack import ROOT, Stack
from workers.downstream.services import Call


def run_python(stack, *arguments):
    command, env = [sys.executable, *arguments], {**os.environ, **stack.env}
    subprocess.run(command, env=env, cwd=ROOT, check=True)


def accepted(stack, account):
    return [call.subject for call in stack.calls(account) if not call.retry_after]


def test_the_tasks_on_a_real_worker():
    with Stack() as stack:
        stack.start(workers=1)
        run_python(stack, "-m", "workers.producer", "--jobs=8")
        # Were these not settled, the first would leave the others a quarter of an hour to wait.
        costly = "for n in range(17): complete.delay(n, f'Costly {n}', max_tokens=28_000)"
        run_python(stack, "-c", f"from workers.llm import complete\n{costly}")
        for account, jobs in {"evenly": 8, "in-bursts": 8, "llm": 25}.items():
            stack.wait(lambda a=account, n=jobs: len(accepted(stack, a)) >= n, f"{account} jobs")
            assert len(set(accepted(stack, account))) == len(accepted(stack, account)) == jobs


@pytest.mark.parametrize("path", sorted((ROOT / "workers").glob("*.py")), ids=lambda p: p.name)
def test_the_app_uses_only_public_names(path):
    public = {f"throttle.{name}" for name in throttle.__all__}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (module + alias.name for alias in node.names):
                assert name in public or not name.startswith(
                    ("throttle.", "harness", "workers.demo")
                )


def test_the_peak_counts_refusals_and_seconds_that_straddle_the_clock():
    moments = [(0, 0), (0.8, 0), (0.9, 1), (1.1, 1), (1.7, 0), (3, 0)]
    run = Run("", "", "", "", calls=[Call(at, "", wait) for at, wait in moments])
    assert (run.peak, run.seconds, run.refused) == (4, 3, [0.9, 1.1])
