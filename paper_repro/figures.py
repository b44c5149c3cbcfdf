"""Draws Figures 5 to 7."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from paper_repro.compound import ATTRIBUTE_SETS
from paper_repro.measures import METRICS, TITLES

# Told apart with any kind of colour vision.
_BLUE, _ORANGE, _GREEN = "#0072b2", "#e69f00", "#009e73"
_SHADES = ("#c6dbef", "#6baed6", "#2171b5", "#08306b")
_TOOLS = (
    ("traversal_seconds", "FairVerify, traversal", _BLUE, "o"),
    ("fast_seconds", "FairVerify, fast", _GREEN, "s"),
    ("storm_seconds", "Storm, one model per group", _ORANGE, "^"),
)


def figure5(rates: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rates))
    series = (("per_split", "per-split, as in the paper", _BLUE), ("observed", "observed", _ORANGE))
    for shift, (column, label, colour) in zip((-0.2, 0.2), series, strict=True):
        bars = axes.bar(places + shift, rates[column], 0.4, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", fontsize=9)
    names = [
        f"age {row.ages}\n{row.sex}\n{row.rows or 'no'} row{'s' * (row.rows != 1)}"
        for row in rates.itertuples()
    ]
    axes.set_xticks(places, names)
    axes.margins(y=0.12)
    axes.set(ylabel="positive rate", xlim=(-0.6, len(rates) - 0.4))
    axes.set_title(f"{rates.dataset[0]}: a decision tree's positive rate by age and sex")
    axes.legend(frameon=False)
    return _tidied(figure)


def figure6(metrics: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    titles = {"tree": "decision trees", "forest": "forests, through their rules"}
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), titles, strict=True):
        for at, (attributes, colour) in enumerate(zip(ATTRIBUTE_SETS, _SHADES, strict=True)):
            own = metrics[(metrics.model == kind) & (metrics.sensitive == attributes)]
            places, values = np.arange(len(METRICS)) + (at - 1.5) * 0.21, own[list(METRICS)]
            label = f"{attributes.replace('+', ', ')} ({own.groups.iloc[0]} groups)"
            axes.bar(places, values.mean(), 0.2, color=colour, label=label)
            axes.plot(places, values.T, ".", color=_ORANGE, markersize=5)
        axes.set_xticks(range(len(METRICS)), TITLES.values())
        axes.set(title=titles[kind], ylim=(0, 1.03))
    first = figure.axes[0]
    first.set_ylabel("0 is fair; bars are means, dots are models")
    entries = first.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("Adult: the metrics as sensitive attributes are added")
    return _tidied(figure)


def figure7(times: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, times.dataset.nunique(), sharey=True, squeeze=False)[0]
    for axes, (name, own) in zip(panels, times.groupby("dataset", sort=False), strict=True):
        for column, label, colour, marker in _TOOLS:
            if column in own:
                axes.loglog(own.nodes, own[column], marker=marker, color=colour, label=label)
        axes.set(title=f"{name}, {own.groups.iloc[0]} groups", xlabel="nodes in the tree")
        axes.grid(alpha=0.25)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("CPU seconds")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    return _tidied(figure)


def _tidied(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure
