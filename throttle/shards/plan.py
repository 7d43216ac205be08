"""Works out which moves would put each rule where the code wants it."""

from __future__ import annotations

from collections.abc import Mapping

from throttle.shards.map import ShardMap
from throttle.shards.moves import Move, expected_tasks, group_moves
from throttle.store.admin.reports import catalogue
from throttle.store.partitions import MAIN, home_of
from throttle.store.stores import Stores
from throttle.store.wire.placement import TaskSpec, decode_limit
from throttle.store.wire.tokens import to_text


def plan(stores: Stores, specs: Mapping[str, TaskSpec], wishes: Mapping[str, str]) -> list[Move]:
    """Return the moves that must follow any unfinished ones. It changes nothing.

    `wishes` has a home for each rule of this code. Any other goes where it was last declared.
    """
    tasks, reply = catalogue(stores.main).tasks, stores.main.call("move", {})[0]
    found = stores.learn(ShardMap.read(reply["map"]))
    stored = {to_text(name): each for name, each in dict(reply["rules"]).items()}
    on_other_tasks = {name for task, names in tasks.items() if task not in specs for name in names}
    declared = {
        name: home_of(decode_limit(each["limit"]).shard)
        for name, each in stored.items()
        if each["is_used"] or name in on_other_tasks
    }
    # The rules that this code replaces go with their successors, which take over what they spent.
    former = {**expected_tasks(reply), **tasks}
    replaced = {
        name: wishes[spec.rules[0][0]]
        for task, spec in specs.items()
        for name in former.get(task, ())
        if spec.rules and name not in on_other_tasks
    }
    wanted = declared | replaced | dict(wishes)
    for successor, each in stored.items():
        for name in map(to_text, each["replaces"] if successor in wanted else ()):
            wanted.setdefault(name, wanted[successor])

    routes = []
    for name in {*stored, *found.rules}:
        home = found.destination(name)
        is_in_use = home in wanted.values() and found.is_listed(home)
        target = wanted.get(name, home if is_in_use else MAIN)  # Unused rules keep no shard alive.
        is_stranded = name in found.rules and not found.is_listed(found.rules[name].target or MAIN)
        if target != home or is_stranded or not found.is_listed(home):
            routes.append((name, home, target))
    return group_moves(routes)
