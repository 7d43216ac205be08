"""Breaks the product on purpose in this process, to show that the checker notices."""

from unittest.mock import patch

LUA = {
    "limit": (
        "local ready, reason = now + need.wait, 'limit'",
        "local ready, reason = now, 'limit'",
    ),
    "lease": ("lease.mark == 'final' and 'lost' or 'returned'", "'lost'"),
    "newest": ("lower(limit, other)", "limit.count = cjson.decode(versions[1].limit).count"),
}
KINDS = [*LUA, "ack", "stale"]


def apply(kind, stack):
    """`limit` grants at once, `lease` drops a dead worker's jobs, and `ack` comes on delivery.

    With `stale`, jobs and `acquire` blocks begin on a permit of any age. With `newest`, the newest
    worker's limit holds though another's is lower.
    """
    if kind in LUA:
        from throttle.store.connection import linker

        link = linker._link
        assert LUA[kind][0] in linker.assemble(False).text
        stack.enter_context(patch.object(linker, "_link", lambda x: link(x).replace(*LUA[kind])))
        linker.assemble.cache_clear()
        stack.callback(linker.assemble.cache_clear)
    elif kind == "ack":
        from throttle.worker.loop.intake import Intake

        def ack_at_once(self, arrival, pass_on=Intake._pass_on):
            self.ack([arrival.message])
            pass_on(self, arrival)

        stack.enter_context(patch.object(Intake, "_pass_on", ack_at_once))
    elif kind == "stale":
        from throttle.client.acquire import Acquisition
        from throttle.jobs.runtime import RunningJob

        stack.enter_context(patch.object(RunningJob, "has_fresh_permits", lambda _: True))
        stack.enter_context(patch.object(Acquisition, "_is_late", lambda _: False))
