"""Joins the files of `lua/` into one script, so that Redis need load only one.

A file names what it needs at its head, as in `local jobs = require('queue.jobs')`. Redis keeps
nothing from one call to the next, and defining every module on every call would take longer than
the work itself. So the linker drops those lines, and has each use of `jobs.` go through a table
that runs the module the first time that it is needed. Lines keep their numbers.
"""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from throttle.rules.limits import MARGIN_SHARE, WIDEST_DEFAULT_MARGIN

LUA = Path(__file__).parent.parent / "lua"
REQUIRE = re.compile(r"^local (\w+) = require\('([\w.]+)'\)$", re.MULTILINE)
CONSTANT = re.compile(r"\bconstants\.([A-Z_]+)")
OWN_TABLE = re.compile(r"^function (\w+)\.", re.MULTILINE)
CHOSEN_LATER = re.compile(
    r"calls\.|limits\.algorithms\."
)  # What is required by a name in a variable.

FORMAT = 2
CATCH_UP = 0.01  # The most of its margin that a bucket uses to make up for a late timer.
LONGEST_AHEAD = 0.25  # How long before its time a start may be granted.
# The values of `base.constants` are written in where they are used. Times are microseconds.
_CONSTANTS = {
    "FORMAT": FORMAT,
    "CATCH_UP": CATCH_UP * 1e6,
    "LINGER": 5e6,  # How long a limiter is kept after it is needed.
    "LONGEST_AHEAD": LONGEST_AHEAD * 1e6,
    "MARGIN_SHARE": MARGIN_SHARE,
    "WIDEST_DEFAULT_MARGIN": WIDEST_DEFAULT_MARGIN * 1e6,
}
# Modules go by numbers. A Lua table that has to grow is slow, so this one is made at its full size.
_LOADER = """\
local redis, cmsgpack, math, string, tonumber = redis, cmsgpack, math, string, tonumber
local modules, load = {{{nils}}}, nil
setmetatable(modules, {{__index = function(_, number)
  local module = load(number)
  modules[number] = module
  return module
end}})
local function require(name)
  {by_name} end
end
function load(number)
"""


class Script(NamedTuple):
    text: str
    sha: str
    first_lines: list[int]  # Where each of `files` begins.
    files: list[str]

    def locate(self, line: int) -> str:
        """Turn a line of the script into a file's name and its own line."""
        index = bisect_right(self.first_lines, line) - 1
        return f"{self.files[index]}:{line - self.first_lines[index] + 1}" if index >= 0 else ""


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(LUA).with_suffix("").parts)


@cache
def _numbers() -> dict[str, int]:
    names = sorted(set(map(module_name, LUA.rglob("*.lua"))) - {"main"})
    return {name: number for number, name in enumerate(names, 1)}


@cache
def call_names() -> dict[str, str]:
    """Return each call's module, by the name of its file."""
    return {path.stem: module_name(path) for path in LUA.glob("calls/*/*.lua")}


@cache
def _link(path: Path) -> str:
    """Cached by file, so that both scripts and all threads that need one at once share the work."""
    source = path.read_text(encoding="utf-8")
    needed = dict(REQUIRE.findall(source))
    source = REQUIRE.sub("", source)
    if needed.pop("constants", None):
        source = CONSTANT.sub(lambda found: f"({_CONSTANTS[found[1]]})", source)
    for table in set(OWN_TABLE.findall(source)):  # These too are made at their full size.
        names = re.findall(rf"^function {table}\.(\w+)", source, re.MULTILINE)
        fields = "".join(f"{name} = nil, " for name in names)
        source = source.replace(f"local {table} = {{", f"local {table} = {{{fields}", 1)
    if not needed:
        return source
    use = re.compile(rf"(?<![\w.'/])({'|'.join(needed)})\.(?=\w)")
    return use.sub(lambda found: f"modules[{_numbers()[needed[found[1]]]}].", source)


def _search(names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a binary search for `number`, as pieces of Lua and the module that follows each."""
    if len(names) == 1:
        yield "\n", names[0]
        return
    middle = len(names) // 2
    yield f"if number < {_numbers()[names[middle]]} then ", ""
    yield from _search(names[:middle])
    yield "else ", ""
    yield from _search(names[middle:])
    yield "end ", ""


@cache
def assemble(grows: bool) -> Script:
    """Unless it `grows` the store, the script runs even at `maxmemory`."""
    numbers = _numbers()
    chosen_later = sorted(filter(CHOSEN_LATER.match, numbers), reverse=True)  # Workers' first.
    by_name = " else".join(
        f"if name == '{n}' then return modules[{numbers[n]}]" for n in chosen_later
    )
    text = f"#!lua{'' if grows else ' flags=allow-oom'}\n"
    text += _LOADER.format(nils="nil, " * len(numbers), by_name=by_name)
    first_lines, files, line, counted = [], [], 1, 0
    for piece, name in [*_search(list(numbers)), ("end\n", "main")]:
        text += piece
        if name:
            line, counted = line + text.count("\n", counted), len(text)
            first_lines.append(line)
            files.append(f"{name.replace('.', '/')}.lua")
            text += _link(LUA / files[-1])
    sha = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
    return Script(text, sha, first_lines, files)
