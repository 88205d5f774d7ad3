"""Bars for a dataset: its own bins, or ones chosen for its values."""

from typing import NamedTuple

import numpy as np

from jaxmle.data.parts import Domain
from jaxmle.data.sample import Sample
from jaxmle.errors import counted

MOST_BINS = 60


class Bars(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    counts: np.ndarray
    omitted: list[str]
    """What they leave out, in words."""


def of_values(x: np.ndarray, weights: np.ndarray, discrete: bool, zero_is_mass: bool) -> Bars:
    omitted = []
    if zero_is_mass and (x == 0).any() and x.any():
        omitted.append(f"{counted(_total(weights[x == 0]), 'zero')} not shown")
        x, weights = x[x != 0], weights[x != 0]
    edges = _edges(x, weights, discrete)
    if beyond := int(np.sum((x < edges[0]) | (x > edges[-1]))):
        omitted.append(f"{counted(beyond, 'value')} beyond the axis")
    return Bars(edges[:-1], edges[1:], np.histogram(x, edges, weights=weights)[0], omitted)


def of_intervals(sample: Sample, domain: Domain) -> Bars | None:
    """None unless the rows are bins: intervals that do not overlap, and several of them closed."""
    (lower, upper), (low, high) = sample.ends, sample.window or (-np.inf, np.inf)
    if (lower == upper).any() or sample.per_row:
        return None
    ends = np.maximum(lower, low), np.minimum(upper, high)
    (left, right), index = np.unique(ends, axis=1, return_inverse=True)
    if (left[1:] < right[:-1]).any():
        return None
    half = domain.discrete / 2
    if domain.discrete:  # a bar spans the counts that it holds
        left, right = np.floor(left) + half, np.floor(right) + half
    left, right = np.maximum(left, domain.low - half), np.minimum(right, domain.high + half)
    counts, closed = np.bincount(index.ravel(), sample.weights), np.isfinite(right - left)
    omitted = [] if closed.all() else [f"{_total(counts[~closed]):,} in open bins not shown"]
    return Bars(left[closed], right[closed], counts[closed], omitted) if closed.sum() > 1 else None


def bulk(x: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The range of all but a few far values, which would squeeze the rest into a corner."""
    inner = np.quantile(x, [0.1, 0.9], weights=weights, method="inverted_cdf")
    fence = 4 * np.ptp(inner) or np.inf
    near = x[(x >= inner[0] - fence) & (x <= inner[1] + fence)]
    return near.min(), near.max()


def _edges(x: np.ndarray, weights: np.ndarray, discrete: bool) -> np.ndarray:
    low, high = bulk(x, weights)
    count = int(np.clip(2.5 * len(x) ** (1 / 3), 5, MOST_BINS))
    if discrete:
        width = 1 if high - low < MOST_BINS else np.ceil((high - low + 1) / count)
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    spare = (abs(low) or 1) / 2 * (low == high)
    return np.unique(np.linspace(low - spare, high + spare, count + 1))


def _total(weights: np.ndarray) -> int:
    return round(weights.sum())
