"""The fitted distribution over the data."""

from typing import Any

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxmle.data import survival
from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import arithmetic
from jaxmle.errors import counted
from jaxmle.families import Family
from jaxmle.plot import curves, histogram
from jaxmle.plot.canvas import label, legend, panels, single, title
from jaxmle.result import Fit

Entries = list[tuple[Artist, str]]


def fit(fit: Fit, *, ax: Any = None) -> Figure:
    """The fitted density, or mass, over a histogram; for censored data, two survival curves.

    Where a fixed value or a window differs between observations, the curve is their average.
    A custom model must be of one variable, with independent observations.
    """
    fit, task = single(fit)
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
        entries = _survival(ax, fit, sample)
    else:
        entries = _density(ax, fit, sample, bars, discrete)
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    legend(ax, entries)
    return figure


def _density(ax: Axes, fit: Fit, sample: Sample, bars: histogram.Bars, discrete: bool) -> Entries:
    widths, low, high = bars.right - bars.left, bars.left[0], bars.right[-1]
    heights = bars.counts / widths / sample.weights.sum()
    grid = np.linspace(low - (high - low) / 30, high + (high - low) / 30, 500)
    if discrete:
        grid = np.unique(grid.clip(low + 0.5, high - 0.5).round())
    terms = curves.densities(fit, sample, grid.astype(sample.data.dtype))

    drawn = ax.bar(bars.left, heights, widths, align="edge", color="0.8", edgecolor="white")
    entries = _fitted(ax, fit, grid, terms, discrete and len(grid) <= histogram.MOST_BINS)
    # A density that is infinite at an end of its support must not flatten the rest.
    peak = np.clip(terms.sum(axis=0).max(), heights.max(), 2 * heights.max())
    ax.set_ylim(0, (1.2 + 0.1 * len(entries)) * peak)
    note = f" ({', '.join(bars.omitted)})" * bool(bars.omitted)
    quantity = "probability" if discrete else "density"
    label(ax, title(fit, "fit"), "value" + note, quantity + _within(sample))
    return [(drawn[0], counted(fit.n_obs, "observation")), *entries]


def _survival(ax: Axes, fit: Fit, sample: Sample) -> Entries:
    assert isinstance(fit.model, Family)
    x, heights, is_value, _ = survival.estimate(sample)
    low, high = sample.window or (np.array(-np.inf), np.array(np.inf))
    low, high = low.min(), high.max()
    if fit.model.period is not None:
        low, high = x[0], min(high, x[0] + fit.model.period)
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
    entries = _fitted(ax, fit, grid, curves.survivals(fit, sample, grid, low, high), False)
    ax.set_xlim(grid[0], grid[-1])
    if heights[-1] < 0.5:  # otherwise heavy censoring would leave the picture empty
        ax.set_ylim(0, 1.03)
    label(ax, title(fit, "fit"), "value", "probability of exceeding" + _within(sample))
    censored = round(sample.weights @ np.not_equal(*sample.ends))
    text = f"{counted(fit.n_obs, 'observation')}, {censored:,} censored (nonparametric)"
    return [(steps, text), *entries]


def _fitted(ax: Axes, fit: Fit, grid: np.ndarray, terms: np.ndarray, dots: bool) -> Entries:
    """The fitted curve, and for a mixture the terms that add up to it."""
    [curve] = ax.plot(grid, terms.sum(axis=0), "o" if dots else "-", color="C0")
    family, params = fit.limit or (None, fit.params)
    shared = _values({name: value for name, value in params.items() if not np.ndim(value)})
    entries: Entries = [
        (curve, ("" if family is None else f"in the limit, {family.name}: ") + shared or "fit")
    ]
    for index, term in enumerate(terms if len(terms) > 1 else []):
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
