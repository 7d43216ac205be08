"""Earlier releases' own code, taken from git, to write the stores that this checkout must open."""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

COMMITS = FIRST, LAST = "fbdcdce", "21c9db1"
ROOT = Path(__file__).parent.parent
FOLDER = ROOT / ".tools" / "releases"
PATHS = "throttle", "tests/support/world.py"


def fetch(commit: str) -> Path:
    """Return a folder with a release's package and test helpers. Put it first on `sys.path`."""
    folder = FOLDER / commit
    if not folder.exists():
        paths = [*PATHS, "tests/chaos"] if commit == LAST else PATHS
        archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise RuntimeError(
                f"This needs a clone that has commit {commit}. In a shallow one, run "
                f"`git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
            )
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            subprocess.run(["tar", "-x"], cwd=draft, input=archive.stdout, check=True)
            with suppress(OSError):  # Another process has finished first.
                draft.rename(folder)
    return folder


def is_released(module_file: str | None) -> bool:
    """Say whether a module, given as its `__file__`, is a release's."""
    return Path(module_file or "").resolve().is_relative_to(FOLDER.resolve())


def interpreter(commit: str) -> Executor:
    """Return a process in which `throttle` is that release's."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use, (commit,))


def _use(commit: str) -> None:
    sys.path.insert(0, str(fetch(commit)))
    import throttle

    if not is_released(throttle.__file__):
        raise RuntimeError(f"{throttle.__file__} is not the code of {commit}.")
