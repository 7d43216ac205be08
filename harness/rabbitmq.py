"""A private RabbitMQ node, with an Erlang port mapper of its own."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from harness.processes import Process, free_port, is_listening

# What Debian puts on PATH is a wrapper that starts the system's node, as the system's user.
DEBIAN_SCRIPTS = "/usr/lib/rabbitmq/bin"


def find_program(name: str) -> str:
    found = shutil.which(name, path=DEBIAN_SCRIPTS + os.pathsep + os.environ.get("PATH", ""))
    if not found:
        raise RuntimeError(f"{name} is not on PATH. Install the package rabbitmq-server.")
    return found


class RabbitMQ:
    """It takes several seconds to start, so share one."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port, mapper_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        env = {
            "HOME": str(folder),  # For Erlang's cookie.
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none "  # No spinning on a shared CPU.
                "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            ),
        }
        with ExitStack() as started:
            mapper = Process([find_program("epmd")], folder / "epmd.log", env)
            started.callback(mapper.kill)
            mapper.wait_until(lambda: is_listening(mapper_port), "epmd listened")
            node = Process([find_program("rabbitmq-server")], folder / "rabbitmq.log", env, folder)
            started.callback(node.kill)
            node.wait_until(lambda: is_listening(self.port), "RabbitMQ listened", 150)
            self._processes = started.pop_all()

    def __enter__(self) -> RabbitMQ:
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()
