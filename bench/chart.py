"""Draws compare.py's JSON as a chart: each workload's speed over its fastest peer's, and the sweeps over sizes."""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from verdicts import size_text, speedups

PEER = "best"
BAR, MISSED, INK, FAINT = "#2a6fb0", "#d9730d", "#24292f", "#e3e6ea"
SWEEPS = "sizes", "sweep"
ROW_INCHES, SWEEP_INCHES = 0.19, 2.6
STYLE = {
    "font.size": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "dlferry",  # so that the same figures give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 9.5,
    "grid.color": FAINT,
    "legend.frameon": False,
}

type Row = dict[str, Any]


def mark_ratios(axis: Any) -> None:
    axis.set_major_locator(LogLocator(base=2, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}\N{MULTIPLICATION SIGN}"))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def draw_bars(axes: Any, title: str, rows: list[Row]) -> None:
    """A bar starts at the peer's speed. A workload of many cases shows their median, and a dot for each."""
    for place, row in enumerate(rows):
        ratios = speedups(row["cases"], PEER)
        median = statistics.median(ratios)
        missed = any(verdict["met"] is False for verdict in row["verdicts"])
        axes.barh(place, median - 1, left=1, height=0.62, color=MISSED if missed else BAR)
        if len(ratios) > 1:
            axes.plot(ratios, [place] * len(ratios), ".", color=INK, alpha=0.45, markersize=3, markeredgewidth=0)
        axes.text(
            1.01, place, f"{median:.{1 if median < 10 else 0}f}", transform=axes.get_yaxis_transform(), va="center"
        )
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set(title=title, xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.set_yticks(range(len(rows)), [row["name"].rsplit("/", 1)[1] for row in rows])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    mark_ratios(axes.xaxis)


def draw_sweeps(axes: Any, title: str, rows: list[Row]) -> None:
    for index, row in enumerate(rows):
        colour, style = f"C{index % 10}", ".-" if index < 10 else ".--"
        sizes, label = [case["bytes"] for case in row["cases"]], row["name"].rsplit("/", 1)[1]
        axes.plot(sizes, speedups(row["cases"], PEER), style, color=colour, label=label, linewidth=1.3, markersize=4)
    axes.axhline(1, color=INK, linewidth=0.8)
    axes.set(title=title, xscale="log", yscale="log")
    largest = max(case["bytes"] for row in rows for case in row["cases"])
    ticks = [1 << power for power in range(6, largest.bit_length(), 4)]
    axes.set_xticks(ticks, map(size_text, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    mark_ratios(axes.yaxis)
    axes.legend(ncols=2, fontsize=6.5, loc="upper center", bbox_to_anchor=(0.5, -0.1))


def draw(report: dict[str, Any], panels: dict[str, list[Row]]) -> Figure:
    """Each panel goes under the shorter of two columns."""
    columns: list[list[tuple[str, float]]] = [[] for _ in range(min(2, len(panels)))]
    heights = {
        name: SWEEP_INCHES + ROW_INCHES * len(rows) / 2 if rows[0]["family"] in SWEEPS else 0.6 + ROW_INCHES * len(rows)
        for name, rows in panels.items()
    }
    for panel in heights.items():
        min(columns, key=lambda column: sum(height for _, height in column)).append(panel)
    tallest = max(sum(height for _, height in column) for column in columns)

    figure = Figure(figsize=(5 * len(columns), tallest + 0.7), layout="constrained")
    for part, column in zip(figure.subfigures(1, len(columns), squeeze=False)[0], columns, strict=True):
        stack = part.subplots(len(column), squeeze=False, height_ratios=[height - 0.5 for _, height in column])
        for (axes,), (name, _) in zip(stack, column, strict=True):
            (draw_sweeps if panels[name][0]["family"] in SWEEPS else draw_bars)(axes, name, panels[name])
    title = f"Speed as a multiple of the fastest peer's, on {report['threads']} threads"
    figure.suptitle(title + f", with sizes divided by {report['shrink']}" * (report["shrink"] > 1))
    keys = [
        Line2D([], [], color=MISSED, linewidth=6, label="misses a target"),
        Line2D([], [], color=INK, marker=".", markersize=3, linestyle="", label="one of many cases"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=argparse.FileType(), help="what compare.py --json printed")
    parser.add_argument("picture", type=Path, help="its name gives the format, such as .svg or .png")
    options = parser.parse_args()
    report = json.load(options.json)
    if "versions" not in report:
        sys.exit(f"{options.json.name} has no peers: it must come from compare.py --json")
    panels: dict[str, list[Row]] = {}
    for row in report["workloads"]:
        # Python's own overhead would be most of a peer's time where the command times dlferry.
        if row["status"] == "measured" and not row["from_c"] and speedups(row["cases"], PEER):
            panels.setdefault(row["name"].rsplit("/", 1)[0], []).append(row)
    if not panels:
        sys.exit(f"{options.json.name} has no workload that was measured beside a peer")
    with matplotlib.rc_context(STYLE):
        draw(report, panels).savefig(options.picture, dpi=110, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
