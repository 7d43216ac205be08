"""The picture in docs/benchmarks.md."""

from __future__ import annotations

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.layout_engine import ConstrainedLayoutEngine

from benchmarks.figures import OURS, RATE, Figure, number
from benchmarks.loads import held, memory, store
from benchmarks.nginx import CALLS, REFUSED
from benchmarks.results import Result

PANELS = (
    ("nginx", REFUSED, "Calls at 100/s that nginx refused"),
    ("nginx", CALLS, "The pace of those calls"),
    ("noop", RATE, "No-op jobs on one worker"),
    ("held", held.SHARE, "CPU while 100,000 jobs wait"),
    ("memory", memory.BYTES, "Redis memory for a waiting job"),
    ("store", store.SPEED, "The store alone, one client"),
)
BLUE, GREY = "#2166ac", "#b4b9c0"


def draw(results: dict[str, Result], path: Path) -> None:
    canvas = Canvas(figsize=(12, 8), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12))
    for axes, (name, measure, title) in zip(canvas.subplots(3, 2).flat, PANELS, strict=True):
        figures = results[name].figures if name in results else []
        _bars(axes, [figure for figure in figures if figure.measure == measure.name])
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set_xlabel(measure.name + (f" ({measure.better} is better)" if measure.better else ""))
    path.parent.mkdir(exist_ok=True)
    canvas.savefig(path, dpi=110)


def _bars(axes: Axes, figures: list[Figure]) -> None:
    """A bar is the median, and its whisker the range."""
    figures = sorted(figures, key=lambda figure: not figure.subject.startswith(OURS))
    for row, figure in enumerate(figures):
        low, high = min(figure.samples), max(figure.samples)
        axes.barh(row, figure.value, 0.65, color=BLUE if figure.subject.startswith(OURS) else GREY)
        axes.hlines(row, low, high, color="black", linewidth=1)
        axes.annotate(
            number(figure.value), (high, row), (5, 0), textcoords="offset points", va="center"
        )
    axes.set_yticks(range(len(figures)), [figure.subject for figure in figures])
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
