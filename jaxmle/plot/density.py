"""The fitted distribution over the data."""

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import arithmetic
from jaxmle.errors import counted
from jaxmle.families import Family
from jaxmle.plot.canvas import label, legend, panels, single, title
from jaxmle.result import Fit

MOST_BINS = 60
MOST_AVERAGED = 5_000  # rows, when each has a density of its own


def fit(fit: Fit, *, ax: Any = None) -> Figure:
    """The fitted density, or mass, over a histogram of the data.

    Where a fixed value differs between observations, the curve is the average of their densities.
    A custom model must be of one variable, with independent observations.
    """
    fit, task = single(fit)
    sample = task.sample
    if isinstance(fit.model, Family):
        discrete = fit.model.discrete
    else:
        _require_one_variable(fit, sample)
        discrete = sample.data.dtype.kind in "biu"
    x = sample.data.astype(float)
    weights = np.ones(len(x)) if sample.weights is None else sample.weights
    edges = _edges(x, weights, discrete)
    heights = np.histogram(x, edges, weights=weights)[0] / np.diff(edges) / weights.sum()
    margin = (edges[-1] - edges[0]) / 30
    grid = np.linspace(edges[0] - margin, edges[-1] + margin, 500)
    if discrete:
        grid = np.unique(grid.clip(edges[0] + 0.5, edges[-1] - 0.5).round())
    density = _density(fit, sample, weights, grid.astype(sample.data.dtype))

    figure, [ax] = panels(ax, 1)
    bars = ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color="0.8", edgecolor="white")
    style = "o" if discrete and len(grid) <= MOST_BINS else "-"
    [curve] = ax.plot(grid, density, style, color="C0")
    # A density that is infinite at an end of its support must not flatten the rest.
    ax.set_ylim(0, 1.3 * np.clip(density.max(), heights.max(), 2 * heights.max()))
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    beyond = int(np.sum((x < edges[0]) | (x > edges[-1])))
    note = f" ({counted(beyond, 'value')} beyond the axis)" * bool(beyond)
    label(ax, title(fit, "fit"), "value" + note, "probability" if discrete else "density")
    legend(ax, [(bars[0], counted(fit.n_obs, "observation")), (curve, _estimates(fit))])
    return figure


def _estimates(fit: Fit) -> str:
    family, params = fit.limit or (None, fit.params)
    shown = [f"{name} = {value:.4g}" for name, value in params.items() if not np.ndim(value)]
    return ("" if family is None else f"in the limit, {family.name}: ") + ", ".join(shown) or "fit"


def _edges(x: np.ndarray, weights: np.ndarray, discrete: bool) -> np.ndarray:
    """Bins for the bulk of the data, which a few far values would otherwise squeeze into one."""
    inner = np.quantile(x, [0.1, 0.9], weights=weights, method="inverted_cdf")
    fence = 4 * np.ptp(inner) or np.inf
    bulk = x[(x >= inner[0] - fence) & (x <= inner[1] + fence)]
    low, high = bulk.min(), bulk.max()
    count = int(np.clip(2.5 * len(x) ** (1 / 3), 5, MOST_BINS))
    if discrete:
        width = 1 if high - low < MOST_BINS else np.ceil((high - low + 1) / count)
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    spare = (abs(low) or 1) / 2 * (low == high)
    return np.unique(np.linspace(low - spare, high + spare, count + 1))


def _density(fit: Fit, sample: Sample, weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    rows = np.arange(len(weights) if sample.per_row else 1)
    if len(rows) > MOST_AVERAGED:
        rows = np.random.default_rng(0).choice(rows, MOST_AVERAGED, p=weights / weights.sum())
        weights = np.ones(len(weights))
    at_each = np.tile(rows, len(grid))
    fixed = {name: values[at_each] for name, values in sample.per_row.items()}
    density = np.nan_to_num(fit.pdf(grid.repeat(len(rows)), **fixed)).reshape(len(grid), -1)
    return np.average(density, axis=1, weights=weights[rows] if sample.per_row else None)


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
