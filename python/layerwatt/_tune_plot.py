"""The plot of a tuning's trials: energy against time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from layerwatt._extras import require
from layerwatt._plots import plain_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SECONDS, _JOULES = "seconds_per_sample", "joules_per_sample"
_LONGEST_NAME = 60


def plot_trials(tuning: Mapping[str, Any], filename: str | os.PathLike[str] | None) -> Axes:
    pyplot = require("matplotlib.pyplot", "Plotting", "plots")
    from matplotlib import ticker

    rows = [one for one in (tuning["baseline"], *tuning["trials"]) if one[_JOULES] is not None]
    if not rows:
        raise ValueError("No trial has a figure for energy, so there is nothing to plot.")
    figure, axes = pyplot.subplots(figsize=(10, 5), layout="constrained")
    front = sorted((one[_SECONDS], one[_JOULES]) for one in rows if one["pareto"])
    (line,) = axes.plot(*zip(*front, strict=True), "--o", color="0.6", markersize=14, mfc="none")
    legend = {"Pareto front": line}
    for number, row in enumerate(rows):
        # An estimate's range is one factor for every trial, so it would only hide them.
        has_bar = tuning["source"] == "measured" and row[f"{_JOULES}_low"] is not None
        ends = [[abs(row[f"{_JOULES}_{end}"] - row[_JOULES])] for end in ("low", "high") if has_bar]
        marker = "s" if number == 0 else "o" if row["accepted"] else "x"
        drawn = axes.errorbar(row[_SECONDS], row[_JOULES], ends or None, fmt=marker)
        place = row[_SECONDS], row[_JOULES]
        axes.annotate(str(number), place, xytext=(8, 4), textcoords="offset points")
        note = " (alters training)" if row.get("alters_training") else ""
        legend[f"{number}  {plain_label(row['name'], _LONGEST_NAME)}{note}"] = drawn
    figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
    axes.xaxis.set_major_formatter(ticker.EngFormatter("s"))
    axes.yaxis.set_major_formatter(ticker.EngFormatter("J"))
    axes.set(
        title=f"Energy ({tuning['source']}) against time. Crosses were rejected",
        xlabel="Time per sample",
        ylabel="Energy per sample",
    )
    if filename:
        figure.savefig(filename, dpi=150)
    return cast("Axes", axes)
