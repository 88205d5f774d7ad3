"""The fitted distribution over the data."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxmle.comparison import Comparison
from jaxmle.data import survival
from jaxmle.data.sample import Sample
from jaxmle.errors import check_count, counted
from jaxmle.families import Family
from jaxmle.plot import curves, histogram
from jaxmle.plot.canvas import label, legend, panels, single, title
from jaxmle.precision import arithmetic
from jaxmle.result import Fit

Entries = list[tuple[Any, str]]
Curve = Callable[[Fit, str, bool], Entries]
"""Draws a fit in a colour, with or without its components."""


def fit(fit: Fit, *, ax: Any = None) -> Figure:
    """The fitted density, or mass, over a histogram; for censored data, two survival curves.

    Where a fixed value or a window differs between observations, the curve is their average.
    A custom model must be of one variable, with independent observations.
    """
    return _overlay([fit], [], ax)


def comparison(comparison: Comparison, *, best: int = 4, ax: Any = None) -> Figure:
    """The picture of `plot.fit`, with a curve for each of the `best` models of a comparison."""
    if not isinstance(comparison, Comparison):
        raise TypeError(f"Expected the result of jm.compare, not {type(comparison).__name__}.")
    rows = comparison.ranking[: check_count(best, "best")]
    fits = [comparison.best, *(row.fit for row in rows[1:])]
    return _overlay(fits, [f"{row.name}, weight {row.weight:.2f}" for row in rows], ax)


def _overlay(fits: list[Fit], names: list[str], ax: Any) -> Figure:
    """The data of the first fit. With no `names`, its curve is named by its estimates."""
    fit, task = single(fits[0])
    sample, model = task.sample, fit.model
    if isinstance(model, Family):
        discrete, zero_is_mass = model.discrete, model.holds_low_end and not model.discrete
    else:
        _require_one_variable(fit, sample)
        discrete, zero_is_mass = sample.data.dtype.kind in "biu", False
    if sample.weights is None:
        sample = sample._replace(weights=np.ones(sample.length))
    bars: histogram.Bars | None
    if isinstance(model, Family) and not np.array_equal(*sample.ends):
        bars = histogram.of_intervals(sample, model.domain(task.known))
    else:
        bars = histogram.of_values(
            sample.data.astype(float), sample.weights, discrete, zero_is_mass
        )

    figure, [ax] = panels(ax, 1)
    if bars is None:
        entries, curve = _survival(ax, fit, sample)
    else:
        entries, curve = _density(ax, fit, sample, bars, discrete)
    if names:
        entries += [
            (curve(each, f"C{i}", False)[0][0], name)
            for i, (each, name) in enumerate(zip(fits, names, strict=True))
        ]
        ax.set_title("comparison of fits")
    else:
        entries += curve(fit, "C0", True)
    if bars is not None:
        # A density that is infinite at an end of its support must not flatten the rest.
        tallest = max(bar.get_height() for bar in ax.containers[-1])
        peak = np.clip(np.nanmax(np.asarray(entries[1][0].get_ydata())), tallest, 2 * tallest)
        ax.set_ylim(0, (1.1 + 0.1 * len(entries)) * peak)
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    legend(ax, entries)
    return figure


def _density(
    ax: Axes, fit: Fit, sample: Sample, bars: histogram.Bars, discrete: bool
) -> tuple[Entries, Curve]:
    widths, low, high = bars.right - bars.left, bars.left[0], bars.right[-1]
    heights = bars.counts / widths / sample.weights.sum()
    grid = np.linspace(low - (high - low) / 30, high + (high - low) / 30, 500)
    if discrete:
        grid = np.unique(grid.clip(low + 0.5, high - 0.5).round())

    def curve(fit: Fit, color: str, is_alone: bool) -> Entries:
        terms = curves.densities(fit, sample, grid.astype(sample.data.dtype))
        dots = discrete and len(grid) <= histogram.MOST_BINS
        return _fitted(ax, fit, grid, terms, color + ("o" if dots else "-"), is_alone)

    drawn = ax.bar(bars.left, heights, widths, align="edge", color="0.8", edgecolor="white")
    note = f" ({', '.join(bars.omitted)})" * bool(bars.omitted)
    quantity = "probability" if discrete else "density"
    label(ax, title(fit, "fit"), "value" + note, quantity + _within(sample))
    return [(drawn[0], counted(fit.n_obs, "observation"))], curve


def _survival(ax: Axes, fit: Fit, sample: Sample) -> tuple[Entries, Curve]:
    assert isinstance(fit.model, Family)
    x, heights, is_value, _ = survival.estimate(sample)
    low, high = curves.outermost(fit, sample)
    first, last = histogram.bulk(x, np.ones(len(x)))
    margin = (last - first or abs(last) or 1) / 20
    floor = max(low, fit.model.support[0])
    first = floor if first - floor < 5 * margin else first - margin
    grid = np.linspace(first, min(last + margin, high), 500)

    # A fall at a value is a step. One that lies somewhere in an interval is a slope across it.
    before = np.where(is_value, np.r_[1, heights[:-1]], heights)
    corners = np.c_[x.repeat(2), np.c_[before, heights].ravel()]
    lead = [(min(first, x[0]), 1 if is_value[0] else np.nan)]
    [steps] = ax.plot(*np.r_[lead, corners].T, color="0.3", linewidth=1)
    ax.set_xlim(grid[0], grid[-1])
    if heights[-1] < 0.5:  # otherwise heavy censoring would leave the picture empty
        ax.set_ylim(0, 1.03)
    label(ax, title(fit, "fit"), "value", "probability of exceeding" + _within(sample))
    censored = round(sample.weights @ np.not_equal(*sample.ends))
    text = f"{counted(fit.n_obs, 'observation')}, {censored:,} censored (nonparametric)"

    def curve(fit: Fit, color: str, is_alone: bool) -> Entries:
        terms = curves.survivals(fit, sample, grid, low, high)
        return _fitted(ax, fit, grid, terms, color + "-", is_alone)

    return [(steps, text)], curve


def _fitted(
    ax: Axes, fit: Fit, grid: np.ndarray, terms: np.ndarray, style: str, is_alone: bool
) -> Entries:
    """The fitted curve, and for a mixture the terms that add up to it."""
    [curve] = ax.plot(grid, terms.sum(axis=0), style)
    family, params = fit.limit or (None, fit.params)
    shared = _values({name: value for name, value in params.items() if not np.ndim(value)})
    entries: Entries = [
        (curve, ("" if family is None else f"in the limit, {family.name}: ") + shared or "fit")
    ]
    for index, term in enumerate(terms if is_alone and len(terms) > 1 else []):
        [line] = ax.plot(grid, term, "--", color=f"C{1 + index % 9}", linewidth=1)
        entries.append((line, _values({k: v[index] for k, v in params.items() if np.ndim(v)})))
    return entries


def _values(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in params.items())


def _within(sample: Sample) -> str:
    return "" if sample.window is None else ", given the truncation"


def _require_one_variable(fit: Fit, sample: Sample) -> None:
    """Reversing the rows must reverse their log likelihoods, or these are no one density."""
    if getattr(sample.data, "ndim", 0) == 1:
        with arithmetic():
            forward, backward = (
                np.asarray(jax.jit(fit.model.log_prob)(fit.params | rows.per_row, rows.data))
                for rows in (sample, sample.map_rows(np.flipud, sample.length))
            )
        if forward.shape == sample.data.shape and np.allclose(forward, backward[::-1]):
            return
    raise ValueError(
        "This plot needs a model of one variable, whose data is a vector and whose log_prob gives "
        "the log density of each value."
    )
