"""The tests in docs/guides/testing.md pass, in a process that reaches only its own servers."""

import sys
import tempfile

import pytest

from harness.processes import Process
from tests.docs.pages import ROOT, paste


@pytest.fixture
def sockets():
    with tempfile.TemporaryDirectory() as short:  # A socket's path has at most 107 bytes.
        yield short


def test_the_readers_tests_pass(tmp_path, sockets, shared_redis):
    paste(ROOT / "docs" / "guides" / "testing.md", tmp_path)
    env = {
        "PYTHONPATH": str(ROOT / "tests" / "docs" / "guard"),
        "ALLOWED_PORTS": str(shared_redis.port),
        "ALLOWED_FOLDER": sockets,
        "TMPDIR": sockets,
        "TEST_REDIS_URL": shared_redis.url,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    reader = Process([sys.executable, "-m", "pytest"], tmp_path / "log", env, tmp_path)
    try:
        reader.popen.wait(150)
    finally:
        reader.kill()
    assert " 8 passed" in reader.output, reader.output
