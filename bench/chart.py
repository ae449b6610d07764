"""The bar chart for the documentation."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from bench.report import duration

ENGINE_STYLES = {"dbt": ("dbt", "#d55e00"), "sql": ("hand-tuned SQL", "#999999"), "scd2": ("scd2", "#0072b2")}


def draw(times: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """One group of bars per workload, each scaled to its slowest engine. Writes SVG and PNG."""
    figure = Figure(figsize=(9, 0.9 + 0.75 * len(times)), layout="constrained")
    axes = figure.subplots()
    for slot, (engine, (label, colour)) in enumerate(ENGINE_STYLES.items()):
        groups = [(row, group) for row, group in enumerate(times.values()) if engine in group]
        if groups:
            positions = [row + (slot - 1) * 0.27 for row, _ in groups]
            lengths = [group[engine] / max(group.values()) for _, group in groups]
            bars = axes.barh(positions, lengths, height=0.25, color=colour, label=label)
            axes.bar_label(bars, [duration(group[engine]) for _, group in groups], padding=3, fontsize=9)
    axes.set_yticks(range(len(times)), list(times))
    axes.tick_params(left=False)
    axes.invert_yaxis()
    axes.set(xticks=[], xlim=(0, 1.1), xlabel="Time per run, relative to the slowest in its group")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(ENGINE_STYLES), frameon=False)
    for suffix in (".svg", ".png"):
        figure.savefig(path.with_suffix(suffix), dpi=120)
