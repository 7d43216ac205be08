"""Each Lua file names what it needs at its head, from its own layer or a lower one."""

import re
from graphlib import TopologicalSorter

import pytest

from throttle.store.connection import linker

LAYERS = ["base", "limits", "queue", "workers", "dispatch", "calls", "main"]
SOURCES = {linker.module_name(path): path.read_text() for path in linker.LUA.rglob("*.lua")}
NEEDS = {name: dict(linker.REQUIRE.findall(source)) for name, source in SOURCES.items()}
# A limiter loads its own algorithm, and the entry point the call that it was asked for.
CHOSEN_LATER = {
    "limits.limiters": ["require('limits.algorithms.' .. kind)"],
    "main": ["require(ARGV[1])"],
}


def layer(name):
    return LAYERS.index(name.partition(".")[0])


def code_of(name):
    return [line for line in SOURCES[name].splitlines() if line and not line.startswith("--")]


def test_there_is_no_cycle():
    graph = {name: set(needs.values()) for name, needs in NEEDS.items()}
    graph["limits.limiters"] |= {name for name in SOURCES if ".algorithms." in name}
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("name", sorted(SOURCES))
def test_a_module_needs_only_its_own_layer_and_lower_ones(name):
    for needed in NEEDS[name].values():
        assert needed in SOURCES or needed == "base.constants"
        assert layer(needed) <= layer(name)
        assert not needed.startswith("calls.")


@pytest.mark.parametrize("name", sorted(SOURCES))
def test_a_module_names_its_needs_at_its_head(name):
    lines, count = code_of(name), len(NEEDS[name])
    assert all(linker.REQUIRE.fullmatch(line) for line in lines[:count])
    body = "\n".join(lines[count:])
    assert re.findall(r"\brequire\(.*?\)", body) == CHOSEN_LATER.get(name, [])
    for alias in NEEDS[name]:  # The linker would not see another variable of that name.
        assert not re.search(rf"(local|for|function[\w. ]*\()( ?\w+,)* ?{alias}\b(?!\.)", body)


@pytest.mark.parametrize("name", sorted(set(SOURCES) - {"limits.limiters"}))
def test_nobody_asks_for_an_algorithms_name(name):
    kinds = [each.rpartition(".")[2] for each in SOURCES if ".algorithms." in each]
    assert not re.search(f"'({'|'.join(kinds)})'", SOURCES[name])
