"""The figures that a user would choose by, with which docs/benchmarks.md begins."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.figures import OURS, RATE, TO_START


@dataclass(frozen=True)
class Headline:
    title: str
    load: str
    measure: str
    subject: str = OURS
    case: str = ""
    peers: tuple[str, ...] = ()  # For a load with too many to show them all.

    def is_peer(self, subject: str) -> bool:
        return not self.peers or subject in self.peers


ADAPTIVE = f"{OURS}, adapt"
HEADLINES = (
    Headline("Calls at 100/s that an nginx with that limit refuses, %", "nginx", "% refused"),
    Headline("The pace of those calls, a second", "nginx", "calls/s"),
    Headline("Calls refused when the limit is not known, %", "steady", "% refused", ADAPTIVE),
    Headline("That downstream's capacity used, %", "steady", "% of capacity used", ADAPTIVE),
    Headline("CPU while 100,000 jobs wait, % of a core", "held", "% of a core, worker and Redis"),
    Headline("The worker's growth meanwhile, MiB", "held", "worker's growth, MiB"),
    Headline("Redis memory for a waiting job, bytes", "memory", "bytes/job", f"{OURS}, one line"),
    Headline("From `delay()` to a start that need not wait, ms", "latency", TO_START.name),
    Headline("No-op jobs a second on one worker", "noop", RATE.name),
    Headline("Unthrottled no-op tasks a second on such a worker", "ordinary", RATE.name),
    Headline("Jobs a second that write a row, in batches", "batches", RATE.name),
    Headline(
        "Decisions a second outside a task, with `acquire`",
        "acquire",
        "decisions/s",
        case="One rule",
        peers=("limits, fixed-window", "throttled-py, fixed_window"),
    ),
)
