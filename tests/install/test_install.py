"""The package as a stranger gets it: outside the checkout, from a wheel or a git URL."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import urlopen

import pytest

from harness.processes import Process, free_port, is_listening, wait_for

ROOT = Path(__file__).parents[2]
APP = """
from celery import Celery
from throttle import throttled

app = Celery("shop", broker="{url}")

@app.task
@throttled("1/h")
def send(n):
    open(f"sent{{n}}", "w").close()
"""

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd=None, check=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture
def repository(tmp_path):
    """The checkout's files as they stand, committed to a repository of their own."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]:
        run("git", *command, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_throttles_and_shows_it(
    tmp_path, repository, own_redis, source, request
):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs, shop = tmp_path / "venv/bin", tmp_path / "shop"
    origin = f"git+file://localhost{repository}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "-w", tmp_path, repository)
        [wheel] = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(wheel).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"throttle"}
        assert "throttle/py.typed" in names
        origin = wheel.as_uri()
    run(programs / "pip", "install", f"celery-throttler @ {origin}")
    shop.mkdir()
    (shop / "shop.py").write_text(APP.format(url=own_redis.url))
    celery = [str(programs / "celery"), "-A", "shop"]

    def start(*arguments):
        process = Process([*celery, *arguments], shop / f"{arguments[0]}.log", cwd=shop)
        request.addfinalizer(process.kill)
        return process

    start("worker", "-c1")
    run(programs / "python", "-c", "import shop\nfor n in range(3): shop.send.delay(n)", cwd=shop)
    wait_for((shop / "sent0").exists)
    wait_for(lambda: '"held": 2' in run(*celery, "throttle", "status", "--json", cwd=shop).stdout)
    assert not (shop / "sent1").exists()

    refusal = run(*celery, "throttle", "flower", cwd=shop, check=False)
    assert refusal.returncode
    assert "[flower]" in refusal.stderr

    run(programs / "pip", "install", f"celery-throttler[flower] @ {origin}")
    port = free_port()
    flower = start("throttle", "flower", "--address=127.0.0.1", f"--port={port}")
    flower.wait_until(lambda: is_listening(port), "Flower listened")
    page = urlopen(f"http://127.0.0.1:{port}/throttles").read().decode()
    files = [
        path
        for path in re.findall(r'(?:src|href)="(/[^"]+\.(?:js|css)[^"]*)"', page)
        if "throttle" in path
    ]
    assert files
    assert all(urlopen(f"http://127.0.0.1:{port}{path}").read() for path in files)
