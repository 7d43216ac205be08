"""A call that fails says where."""

import pytest

from tests.store.sabotage import patch_script
from throttle import StoreUnavailable
from throttle.store.connection import linker


def test_an_error_in_the_lua_is_reported_as_our_bug(make_world, shared_redis, monkeypatch):
    world = make_world()
    world.task("send", "1/s")
    head = "function pauses.set(scope, key, time)"
    patch_script(monkeypatch, shared_redis, head, f"{head} time = #time")
    line = (linker.LUA / "limits/pauses.lua").read_text().splitlines().index(head) + 1
    with pytest.raises(StoreUnavailable, match="a bug in celery-throttler") as caught:
        world.control("pause", "send")
    assert f"at throttle/store/lua/limits/pauses.lua:{line}, called from" in str(caught.value)
    assert world.faults() == []
    assert world.send("send").starts
