"""Line, violin and box plots of joules per pass."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

from layerwatt import _core
from layerwatt._arguments import check_choice
from layerwatt._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_LINES = 10
_MOST_SHAPES = 40
_LONGEST_LABEL = 28


def joules_in(phase: str, series: Mapping[str, _core.Series]) -> dict[str, list[float]]:
    check_choice("phase", phase, ("total", "forward", "backward"))
    if phase == "total":
        return {name: one.totals for name, one in series.items()}
    return {f"{name}_{phase}": getattr(one, phase).joules for name, one in series.items()}


def plain_label(name: str, longest: int = _LONGEST_LABEL) -> str:
    text = _core.printable(name)
    if len(text) > longest:
        text = "..." + text[3 - longest :]
    return text.replace("$", r"\$")


def _smooth(values: Any, smoothing: float) -> Any:
    """A centred moving average over `smoothing` of the passes, which narrows toward the ends."""
    import numpy as np

    known = np.isfinite(values)
    places = np.arange(len(values))
    reach = int(smoothing * len(values) / 2)
    low, high = np.maximum(places - reach, 0), np.minimum(places + reach + 1, len(values))
    sums, counts = (np.append(0, np.cumsum(one)) for one in (np.where(known, values, 0), known))
    means = (sums[high] - sums[low]) / np.maximum(counts[high] - counts[low], 1)
    return np.where(known, means, np.nan) if reach else values


def _draw_lines(axes: Axes, series: dict[str, Any], named: list[str], smoothing: float) -> None:
    legend = {}
    for name, values in series.items():
        style: dict[str, Any] = {"color": "0.8", "linewidth": 0.5, "zorder": 1}
        if name in named:
            style = {"marker": "o" if len(values) == 1 else ""}
        # In two passes, since one would turn an outlier into a false step.
        smoothed = _smooth(_smooth(values, smoothing / 2), smoothing / 2)
        (line,) = axes.plot(smoothed, label=plain_label(name), **style)
        legend[plain_label(name) if name in named else None] = line
    if None in legend:
        legend[f"{len(series) - len(named)} others"] = legend.pop(None)
    labels = [str(label) for label in legend]
    axes.legend(legend.values(), labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_xlabel("Iteration")
    axes.locator_params(axis="x", integer=True)


def _draw_shapes(axes: Axes, series: dict[str, Any], kind: str, logarithmic: bool) -> None:
    import numpy as np

    samples = [values[np.isfinite(values)] for values in series.values()]
    if kind == "box":
        axes.boxplot(samples, flierprops={"markersize": 2})
    elif logarithmic:  # The density must be that of what the axis shows.
        from matplotlib import cbook, mlab

        def density(values: Any, points: Any) -> Any:
            return mlab.GaussianKDE(values)(points) if np.ptp(values) else np.ones_like(points)

        stats = cbook.violin_stats([np.log10(np.maximum(one, 1e-12)) for one in samples], density)
        keys = ("coords", "mean", "median", "min", "max")
        axes.violin(
            [one | {key: 10 ** one[key] for key in keys} for one in stats], showmedians=True
        )
    else:
        axes.violinplot(samples, showmedians=True)
    crowded = sum(len(plain_label(name)) + 2 for name in series) > 60
    axes.set_xticks(
        range(1, len(series) + 1), map(plain_label, series), rotation=90 if crowded else 0
    )


def plot(
    joules: Mapping[str, Sequence[float]],
    source: str,
    kind: str,
    smoothing: float,
    figsize: tuple[float, float] | None,
    filename: str | os.PathLike[str] | None,
) -> Axes | None:
    """Draws each name's passes, or returns None if there are none."""
    check_choice("kind", kind, ("line", "violin", "box"))
    if not isinstance(smoothing, Real) or not 0 <= smoothing <= 1:
        raise ValueError(f"smoothing cannot be {smoothing!r}. Give a number from 0 to 1.")
    pyplot = require("matplotlib.pyplot", "Plotting", "plots")
    import numpy as np

    series = {name: np.array(one) for name, one in joules.items() if np.isfinite(one).any()}
    if not series:
        return None
    ranked = sorted(series, key=lambda name: -np.nansum(series[name]))
    title = f"Energy per pass ({source})"
    if kind != "line" and len(series) > _MOST_SHAPES:
        title += f": the costliest {_MOST_SHAPES} of {len(series)}"
        series = {name: series[name] for name in series if name in ranked[:_MOST_SHAPES]}
    means = [np.nanmean(values) for values in series.values()]
    logarithmic = bool(max(means) > 30 * np.median(means) > 0)

    figure, axes = pyplot.subplots(figsize=figsize or (9, 5), layout="constrained")
    if kind == "line":
        _draw_lines(axes, series, ranked[:_NAMED_LINES], smoothing)
    else:
        _draw_shapes(axes, series, kind, logarithmic)
    if logarithmic:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.set(title=title, ylabel="Energy (J)")
    if filename:
        figure.savefig(filename, dpi=150)
    return cast("Axes", axes)
