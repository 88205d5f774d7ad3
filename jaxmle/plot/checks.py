"""Four views of how well a fit matches its data."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from jaxmle.data import survival
from jaxmle.data.sample import Sample
from jaxmle.families import Family
from jaxmle.inference import windows
from jaxmle.plot import curves, fitted
from jaxmle.plot.canvas import label, legend, panels, single
from jaxmle.result import Fit

MOST_POINTS, GRID_POINTS = 400, 1000


class _Points(NamedTuple):
    """Where the data's own cdf rises."""

    x: np.ndarray
    below: np.ndarray
    """The cdf there."""
    share: np.ndarray
    """The plotting position: for a value, half way up its step."""
    size: np.ndarray
    """How many exact values would know that share as well."""


def diagnostics(fit: Fit, *, ax: Any = None) -> Figure:
    """The picture of `plot.fit`, the cdf, a Q-Q plot with a pointwise 95% band, and a P-P plot.

    `ax` holds four axes.
    """
    fit, task = single(fit)
    figure, (first, cdf, qq, pp) = panels(ax, 4)
    sample = task.sample
    if sample.weights is None:
        sample = sample._replace(weights=np.ones(sample.length))
    fitted.fit(fit, ax=first)
    points, discrete = _points(sample), getattr(fit.model, "discrete", False)
    grid, heights = _fitted_cdf(fit, sample, points.x)

    def quantile(shares: np.ndarray) -> np.ndarray:
        if discrete:
            return grid[np.searchsorted(heights, shares).clip(max=len(grid) - 1)]
        return np.interp(shares, heights, grid)

    [steps] = cdf.step(points.x, points.below, where="post", color="0.3", linewidth=1)
    shown = (grid >= points.x[0]) & (grid <= points.x[-1])
    [curve] = cdf.plot(grid[shown], heights[shown], drawstyle="steps-post" if discrete else None)
    label(cdf, "cumulative distribution", "value", "probability")
    legend(cdf, [(steps, "data"), (curve, "fit")])

    # The i-th of n uniform values has a beta distribution.
    rank = points.share * points.size + 0.5
    band = [quantile(special.betaincinv(rank, points.size + 1 - rank, q)) for q in (0.025, 0.975)]
    expected = quantile(points.share)
    _against(qq, expected, points.x)
    qq.set_ylim(qq.get_ylim())  # a heavy tail's band must not flatten the points
    shade = qq.fill_between(expected, band[0], band[1], color="C0", alpha=0.2, linewidth=0)
    label(qq, "Q-Q", "fitted quantile", "value")
    legend(qq, [(shade, "pointwise 95% band")])

    _against(pp, np.interp(points.x, grid, heights), points.below if discrete else points.share)
    label(pp, "P-P", "fitted probability", "observed share")
    return figure


def _against(ax: Axes, expected: np.ndarray, seen: np.ndarray) -> None:
    ax.plot(expected, seen, ".", color="0.2", markersize=4)
    ends = np.nanmin(expected), np.nanmax(expected)
    ax.plot(ends, ends, color="C0", linewidth=1, zorder=1)


def _points(sample: Sample) -> _Points:
    x, height, is_value, at_risk = survival.estimate(sample)
    before = np.r_[1, height[:-1]]
    rises = np.flatnonzero(before - height > 1e-3 / sample.weights.sum())
    # Thinned in the middle, where they crowd.
    picks = np.sin(np.linspace(0, np.pi / 2, MOST_POINTS)) ** 2 * (len(rises) - 1)
    kept = rises if len(rises) <= MOST_POINTS else rises[np.unique(picks.round().astype(int))]
    with np.errstate(all="ignore"):
        count = np.minimum(at_risk / before, sample.weights.sum())[kept]  # Peto's
    share = 1 - np.where(is_value, (before + height) / 2, height)[kept]
    return _Points(x[kept], 1 - height[kept], share.clip(0.5 / count, 1 - 0.5 / count), count)


def _fitted_cdf(fit: Fit, sample: Sample, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the data and the fit's own range, given the outermost windows."""
    shares = special.expit(np.linspace(-1, 1, GRID_POINTS) * (np.log(sample.weights.sum()) + 4))
    if not isinstance(fit.model, Family):
        draws = np.sort(fit.sample(100 * GRID_POINTS, seed=0))
        grid = np.union1d(x, np.quantile(draws, shares))
        return grid, np.searchsorted(draws, grid, "right") / len(draws)
    low, high = curves.outermost(fit, sample)
    rows = np.linspace(0, sample.length - 1, GRID_POINTS).astype(int) * 37 % sample.length
    fixed = {name: column[rows] for name, column in sample.per_row.items()}
    grid = np.union1d(x, windows.inverse(fit, shares, low, high, fixed))
    heights = 1 - curves.survivals(fit, sample, grid, low, high).sum(axis=0)
    return grid, np.maximum.accumulate(heights)
