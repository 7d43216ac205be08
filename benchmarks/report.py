"""Writes the parts of docs/benchmarks.md that stand between markers, and its chart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from pathlib import Path

from benchmarks import loads
from benchmarks.bench import ROOT
from benchmarks.contenders import PLAIN
from benchmarks.figures import OURS, REDIS_CPU, Figure, Measure, number
from benchmarks.headlines import HEADLINES
from benchmarks.results import Result

Results = dict[str, Result]
RATES = (1000, 10_000, 100_000)


def write(stored: Results, folder: Path) -> Path:
    from benchmarks import chart  # matplotlib is slow to import, and no load needs it.

    results = {name: stored[name] for name in loads.NAMES if name in stored}
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    for part in (headlines, capacity, nodes, platforms, figures, wins):
        opening, closing = f"<!-- {part.__name__} -->", f"<!-- /{part.__name__} -->"
        before, _, after = re.split(f"{opening}|{closing}", page)
        page = "\n\n".join([before + opening, *part(results), closing + after])
    chart.draw(results, folder / "images" / "benchmarks.png")
    (folder / "benchmarks.md").write_text(page, encoding="utf-8")
    return folder / "benchmarks.md"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _link(name: str) -> str:
    return f"[`{name}`](#{name})"


def _label(figure: Figure) -> str:
    subject = figure.subject.removeprefix(OURS).removeprefix(", ")
    return ": ".join(part for part in (figure.case, subject, figure.measure) if part)


def headlines(results: Results) -> Iterator[str]:
    rows = []
    for headline in HEADLINES:
        tables = results.get(headline.load, Result("")).tables()
        found = [each for each in tables.get(headline.case, []) if each.measure == headline.measure]
        ours = [number(each.value) for each in found if each.subject == headline.subject]
        peers = [
            f"{each.subject}: {number(each.value)}"
            for each in found
            if not each.subject.startswith(OURS) and headline.is_peer(each.subject)
        ]
        title = f"[{headline.title}](#{headline.load})" if ours else headline.title
        rows.append([title, f"**{ours[0]}**" if ours else "not measured", "<br>".join(peers)])
    yield _table(["Measure", OURS, "Beside it"], rows)


def platforms(results: Results) -> Iterator[str]:
    used = dict.fromkeys(result.platform for result in results.values())
    for platform in used:
        names = [f"`{name}`" for name in results if results[name].platform == platform]
        which = ", ".join(names) if len(used) > 1 else "Every load that has run"
        yield f"{which}: {platform}."


def wins(results: Results) -> Iterator[str]:
    rows = [
        [_link(name), _label(ours), str(ours), f"{rival.subject}: {rival}"]
        for name, result in results.items()
        for table in result.tables().values()
        for ours in table
        if ours.better and ours.subject.startswith(OURS) and (rival := _winner(ours, table))
    ]
    yield _table(["Load", "Measure", OURS, "Best alternative"], rows) if rows else "None."


def _winner(ours: Figure, table: list[Figure]) -> Figure | None:
    """Plain Celery limits nothing, so it cannot win."""
    rivals = [
        each
        for each in table
        if each.measure == ours.measure and not each.subject.startswith((OURS, PLAIN))
    ]
    best = (max if ours.better == "more" else min)([ours, *rivals], key=lambda each: each.value)
    return None if best is ours else best


def capacity(results: Results) -> Iterator[str]:
    def ours(name: str, measure: Measure) -> list[Figure]:
        found = results[name].figures if name in results else []
        return [f for f in found if f.measure == measure.name and f.subject.startswith(OURS)]

    speeds = [
        [
            f"{_link(name)}: {figure.subject}",
            f"{number(figure.value)} µs of Redis CPU a job",
            f"{_roughly(1e6 / figure.value)} jobs a second",
        ]
        for name in ("store", "noop", "nginx")
        for figure in ours(name, REDIS_CPU)
    ]
    full = [
        [
            f"{_link('saturation')}: {figure.case}",
            f"{number(1e6 / figure.value)} µs of Redis CPU a job",
            f"{_roughly(figure.value)} jobs a second",
        ]
        for figure in ours("saturation", loads.load("saturation").SATURATES)
    ]
    sizes = [
        [
            f"{_link('memory')}: {figure.subject}",
            f"{number(figure.value)} bytes a job",
            f"{_roughly(2**30 / figure.value)} held jobs a GiB",
        ]
        for figure in ours("memory", loads.load("memory").BYTES)
    ]
    yield _table(["From", "Measured", "Estimate for one Redis"], speeds + full + sizes)


def nodes(results: Results) -> Iterator[str]:
    """Each node is taken to be busy for half of its time, and as far over its share as measured."""
    load, rows = loads.load("shards"), []
    for case, table in results.get("shards", Result("")).tables().items():
        own = {each.measure: each.value for each in table if each.subject == load.SHARDED}
        busiest = own[REDIS_CPU.name] * own[load.CPU_SHARE.name] / 1e6
        counts = [str(ceil(2 * rate * busiest)) for rate in RATES]
        rows.append([case, f"{number(own[REDIS_CPU.name])} µs", *counts])
    heads = [f"Masters for {rate:,} jobs a second" for rate in RATES]
    yield _table(["Estimate", "Redis CPU a job", *heads], rows)


def _roughly(value: float) -> str:
    return f"about {float(f'{value:.2g}'):,.0f}"


def figures(results: Results) -> Iterator[str]:
    for name, result in results.items():
        yield f"### {name}"
        yield str(loads.load(name).__doc__).strip()
        if result.error:
            yield "**This load failed before its end.**"
        for case, table in result.tables().items():
            cells = {(each.subject, each.measure): str(each) for each in table}
            subjects, measures = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
            rows = [[row, *(cells.get((row, each), "") for each in measures)] for row in subjects]
            yield _table([case, *measures], rows)
