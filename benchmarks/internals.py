"""The product's private parts that the store loads use, in this checkout or in the release."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import throttle
from harness.release import is_released
from throttle.store.jobs import NewJob
from throttle.store.script import Store

__all__ = ["Answer", "Manifest", "NewJob", "Release", "Report", "Session", "Store", "TaskSpec"]
__all__ += ["IS_RELEASED", "MOST_JOBS", "pack", "place", "poll"]

IS_RELEASED = is_released(throttle.__file__)

if TYPE_CHECKING or not IS_RELEASED:
    from throttle.jobs.messages import pack
    from throttle.store.manifests import Manifest
    from throttle.store.placement import Placement, TaskSpec
    from throttle.store.session import Answer, Release, Report, Session
    from throttle.worker.poller import MOST_JOBS

    def poll(
        session: Session, report: Report, jobs: list[NewJob], slots: int, ahead: float = 0
    ) -> Answer:
        return session.poll(report, jobs, slots, ahead=ahead)

    def place(spec: TaskSpec, queue: str, args: tuple[Any, ...], headers: Any) -> Placement:
        return spec.place(queue, 0, args, {}, headers)

else:
    from throttle.messages import pack
    from throttle.store.exchange import Answer, Release, Report, Session
    from throttle.store.filing import Manifest
    from throttle.store.filing import Plan as TaskSpec

    from throttle.worker.dispatcher import MOST_JOBS

    def poll(session, report, jobs, slots, ahead=0):
        return session.exchange(report, jobs, slots)

    def place(spec, queue, args, headers):
        return spec.file(queue, 0, *spec.throttled.examine(args, {}, headers))
