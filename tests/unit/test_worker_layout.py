"""The worker flows one way, its policy is pure, and Celery's internals are in one package."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import throttle

ROOT = Path(throttle.__file__).parent / "worker"
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
}
OUTSIDE_COMPAT = sorted(name for name in TREES if not name.startswith("celery_compat."))


def imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def needs(module):
    return {name.removeprefix("throttle.worker.") for name in imports(module)} & set(TREES)


def reaches(module):
    return {each for near in needs(module) for each in {near, *reaches(near)}}


def test_there_is_no_import_cycle():
    TopologicalSorter({module: needs(module) for module in TREES}).prepare()


def test_the_loop_reaches_the_dispatcher_only_through_its_news():
    assert {"loop.executor", "loop.intake"} <= reaches("dispatch.dispatcher")
    for module in TREES:
        if module.startswith("loop."):
            assert not [each for each in reaches(module) if each.startswith("dispatch.")]


@pytest.mark.parametrize("module", sorted(n for n in TREES if n.startswith(("loop.", "dispatch."))))
def test_each_file_says_which_thread_runs_it(module):
    head = " ".join(ast.get_docstring(TREES[module]).split())
    assert "Celery's loop" in head or "dispatcher's thread" in head


@pytest.mark.parametrize("module", sorted(name for name in TREES if name.startswith("policy.")))
def test_the_policy_has_no_clock_and_no_io(module):
    packages = {name.split(".")[0] for name in imports(module)}
    assert packages <= {"__future__", "bisect", "collections", "enum", "math", "typing"}


@pytest.mark.parametrize("module", OUTSIDE_COMPAT)
def test_only_celery_compat_touches_celerys_internals(module):
    internal = ("celery.worker", "celery.concurrency", "kombu.transport", "billiard")
    assert not [name for name in imports(module) if name.startswith(internal)]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_private = node.attr.startswith("_") and node.attr not in ("__init__", "_replace")
            assert not is_private or owner == "self" or node.attr.endswith("__"), ast.unparse(node)
            is_celerys = owner.split(".")[-1].lstrip("_") in ("consumer", "request", "task", "app")
            assert not (is_celerys and isinstance(node.ctx, ast.Store)), ast.unparse(node)
