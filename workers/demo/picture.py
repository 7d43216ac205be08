"""Arrivals against starts: a column for each run."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workers.demo.runs import Run
from workers.downstream.services import MAIL_BURST, MAIL_RATE

INK, MUTED, GRID, WAITING = "#1f2933", "#66727f", "#e8ebef", "#e9eef5"
ACCEPTED, REFUSED = "#0f8b7e", "#e0503c"
STEP = 5 / MAIL_RATE  # A bar spans whole intervals, or an even pace would look ragged.
STYLE: dict[Any, Any] = {
    "font.size": 10.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


def draw(runs: list[Run], path: Path) -> None:
    jobs = len(runs[0].sent)
    end = max(run.calls[-1].at - run.sent[0] for run in runs) + 0.4
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(15, 6.8), dpi=150)
        edges = {"left": 0.065, "right": 0.985, "top": 0.735, "bottom": 0.08}
        grid = {**edges, "wspace": 0.07, "hspace": 0.16}
        rows = figure.subplots(2, len(runs), sharex=True, sharey="row", gridspec_kw=grid)
        figure.text(0.065, 0.94, "A burst goes in, an even pace comes out", size=19, weight="bold")
        setting = (
            f"{jobs} jobs sent at once to 3 Celery workers. They call an API that takes "
            f"{MAIL_RATE} a second, with room for {MAIL_BURST} at once."
        )
        figure.text(0.065, 0.9, setting, size=11.5, color=MUTED)
        for run, above, below in zip(runs, *rows, strict=True):
            _heading(above, run)
            _totals(above, run, end)
            _rates(below, run, end)
        rows[0][0].set_ylabel("Jobs so far")
        rows[1][0].set_ylabel(f"Calls a second, over each {STEP:g} s")
        rows[1][0].set_ylim(0, rows[1][0].get_ylim()[1] * 1.12)  # Room for the counts.
        figure.align_ylabels()
        figure.savefig(path)


def _heading(axes: Axes, run: Run) -> None:
    axes.text(0, 1.25, run.title, size=14, weight="bold", transform=axes.transAxes)
    axes.text(0, 1.12, run.code, size=9.5, family="monospace", transform=axes.transAxes)


def _totals(axes: Axes, run: Run, end: float) -> None:
    jobs, times = len(run.sent), np.linspace(0, end, 2000)
    arrived = np.searchsorted(run.sent, times + run.sent[0])
    accepted = np.searchsorted(run.delivered, times + run.sent[0])
    axes.fill_between(times, accepted, arrived, color=WAITING, linewidth=0)
    axes.plot(times, arrived, color=MUTED, linewidth=1.4)
    axes.plot(times, accepted, color=ACCEPTED, linewidth=2.2)
    axes.set_ylim(0, jobs * 1.12)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    axes.text(run.sent[-1] - run.sent[0], jobs * 1.03, "arrived", color=MUTED)
    middle = run.delivered[jobs * 2 // 5] - run.sent[0]
    axes.text(middle + end * 0.05, jobs * 0.3, "started and accepted", color=ACCEPTED)
    waiting = "retrying" if run.task == "send_unthrottled" else "held in Redis"
    if run.delivered == run.accepted:  # Batches leave no room for it.
        axes.text(run.sent[-1] - run.sent[0] + end * 0.04, jobs * 0.8, waiting, color=MUTED)


def _rates(axes: Axes, run: Run, end: float) -> None:
    bins = np.arange(math.ceil(end / STEP) + 1) * STEP
    accepted, refused = (
        np.histogram(np.array(times) - run.sent[0], bins)[0] / STEP
        for times in (run.accepted, run.refused)
    )
    axes.bar(bins[:-1], accepted, STEP * 0.86, align="edge", color=ACCEPTED)
    tops = axes.bar(bins[:-1], refused, STEP * 0.86, accepted, align="edge", color=REFUSED)
    for bar in tops:
        bar.sticky_edges.y.clear()
    axes.axhline(MAIL_RATE, color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
    axes.annotate(
        f"limit {MAIL_RATE}/s",
        (end, MAIL_RATE),
        (0, 6),
        textcoords="offset points",
        ha="right",
        size=9.5,
    )
    axes.set(xlim=(-0.1, end), xlabel="Seconds")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    verdict = axes.text(
        1,
        0.92,
        f"{len(run.refused)} refused with 429",
        color=REFUSED if run.refused else ACCEPTED,
        size=13,
        weight="bold",
        ha="right",
        transform=axes.transAxes,
    )
    facts = f"{len(run.calls)} calls in {run.seconds:.1f} s\npeak {run.peak} in one second"
    note = axes.text(1, 0.86, facts, color=MUTED, ha="right", va="top", transform=axes.transAxes)
    for text in (verdict, note):
        text.set_bbox({"color": "white", "pad": 2})  # Hide the grid behind it.
