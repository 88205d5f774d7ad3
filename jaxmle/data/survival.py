"""The survival curve that censored and truncated rows give without a model."""

from typing import NamedTuple

import numpy as np

from jaxmle.data.sample import Sample

MOST_ROUNDS, MOST_WORK, SETTLED = 2_000, 50_000_000, 1e-7


class Survival(NamedTuple):
    """P(X > x) at each finite end in the data, given that X lies within the outermost windows."""

    x: np.ndarray
    height: np.ndarray
    is_value: np.ndarray
    """Whether the fall is at x itself. If not, it lies anywhere since the end before."""
    at_risk: np.ndarray


def estimate(sample: Sample) -> Survival:
    """Turnbull's estimate, by EM on the hazard of each stretch between two ends.

    With only right-censoring and late entry, the first round gives Kaplan and Meier's.
    """
    low, high = sample.window or (-np.inf, np.inf)
    lower, upper, low, high, weights = np.broadcast_arrays(*sample.ends, low, high, sample.weights)
    lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    x = np.unique([lower, upper, low, high])
    x = x[np.isfinite(x)]
    # Stretch j ends at x[j]. A row, or a window, covers those from its first to before its stop.
    stop, window_stop = (np.searchsorted(x, ends) + 1 for ends in (upper, high))
    first = np.minimum(np.searchsorted(x, lower, "right"), stop - 1)
    entry = np.minimum(np.searchsorted(x, low, "right"), first)
    is_open, is_known = upper == np.inf, (stop == first + 1) & (upper < np.inf)

    def from_each(places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The sum, for each stretch, of the amounts that start at it or before."""
        return np.bincount(places, amounts, len(x) + 2).cumsum()[: len(x)]

    known = np.bincount(first, weights * is_known, len(x) + 1)[:-1]
    height = np.linspace(1, 0, len(x) + 2)
    for _ in range(min(MOST_ROUNDS, MOST_WORK // len(weights) + 1)):
        spread = _ratio(weights * ~(is_open | is_known), height[first] - height[stop])
        falls = known - np.diff(height[:-1]) * (from_each(first, spread) - from_each(stop, spread))
        # For each row that was seen, this many lay above its window and were not.
        unseen = _ratio(weights * height[window_stop], height[entry] - height[window_stop])
        gone = from_each(first, weights * is_open) + from_each(window_stop, unseen)
        at_risk = from_each(entry, weights + unseen) - gone - (falls.cumsum() - falls)
        hazard = _ratio(falls, at_risk).clip(0, 1)
        before, height = height, np.r_[1, np.cumprod(1 - hazard), 0]
        if np.abs(height - before).max() < SETTLED:
            break
    beyond = height[window_stop.max()]
    return Survival(
        x, (height[1:-1] - beyond) / (1 - beyond), np.isin(x, lower[lower == upper]), at_risk
    )


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
