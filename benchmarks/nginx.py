"""A private nginx that limits requests, and what each contender makes of it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence

from benchmarks import record
from benchmarks.bench import Bench, Cost, cpu_figures
from benchmarks.contenders import HEIMDALL, PLAIN, RATE_LIMIT, RETRY, SLEEP
from benchmarks.figures import IN_100_MS, OURS, WORKER_CPU, Figure, Measure
from benchmarks.record import Start
from harness.processes import Process, free_port, is_listening

CONTENDERS = (OURS, PLAIN, RATE_LIMIT, RETRY, SLEEP, HEIMDALL)
REFUSED = Measure("% refused", "less")
UNSENT = Measure("calls not made in time")
CALLS = Measure("calls/s")

# `return 200` would answer before limit_req has its say. `empty_gif` answers after.
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    limit_req_status 429;
    split_clients $request_id $one_in_100 {{ 1% 1; * 0; }}
    split_clients $request_id $one_in_50 {{ 2% 1; * 0; }}
    {zones}
    server {{
        listen 127.0.0.1:{port};
        root .;
        {locations}
    }}
}}
"""
ZONE = "limit_req_zone $server_port zone=zone{index}:1m rate={rate}r/s;"
LOCATION = """
location = /{index} {{ {directives} limit_req zone=zone{index} burst={burst} nodelay; empty_gif; }}
"""


class Nginx:
    """The path `/N` takes `rates[N]` calls a second. `directives` can test files in `folder`."""

    def __init__(
        self, bench: Bench, rates: Sequence[int], burst: int, directives: str = ""
    ) -> None:
        program = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        if not program:
            raise RuntimeError("This load needs nginx. Install it with apt or Homebrew.")
        self.folder, self.port = bench.folder(), free_port()
        zones, locations = (
            "".join(
                text.format(index=index, rate=rate, burst=burst, directives=directives)
                for index, rate in enumerate(rates)
            )
            for text in (ZONE, LOCATION)
        )
        config = CONFIG.format(port=self.port, zones=zones, locations=locations)
        (self.folder / "nginx.conf").write_text(config)
        command = [program, "-p", str(self.folder), "-c", "nginx.conf", "-e", "stderr"]
        process = Process(command, self.folder / "nginx.log")
        bench.callback(process.kill)
        process.wait_until(lambda: is_listening(self.port), "nginx listened")


def judge(
    name: str, starts: list[Start], sent: int, cost: Cost, least_rate: float | None = None
) -> Iterator[Figure]:
    """With `least_rate`, the figures have targets."""
    if others := {start.status for start in starts} - {200, 429}:
        raise RuntimeError(f"nginx answered {others}.")
    none = None if least_rate is None else 0
    refused = sum(start.status == 429 for start in starts)
    yield REFUSED.of(name, 100 * refused / len(starts), at_most=none)
    yield CALLS.of(name, record.mean_rate(starts), at_least=least_rate)
    yield UNSENT.of(name, sent - len({start.number for start in starts}), at_most=none)
    yield IN_100_MS.of(name, record.most_within(starts, 0.1))
    yield from cpu_figures(name, [cost], WORKER_CPU)
