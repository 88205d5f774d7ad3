"""A fitted distribution, given that its values lie in a window."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle import distribution
from jaxmle.families.family import Family

if TYPE_CHECKING:
    from jaxmle.result import Fit

REJECTION_ROUNDS = 40


def values(fit: Fit, shape: Any, rng: np.random.Generator, window: Any, fixed: Any) -> np.ndarray:
    """Draws within a window: by rejection, and by the inverse cdf where that takes too long."""
    family, x = fit.model, fit.sample(shape, rng, **fixed)
    assert isinstance(family, Family)
    if family.open_support:  # a draw may round to an end that no value reaches
        low, high = family.support
        x = x.clip(np.maximum(np.nextafter(low, high), low + 1e-300), np.nextafter(high, low))
    if window is None:
        return x
    x, left = x.ravel(), np.arange(x.size)
    (low, high), fixed = jax.tree.map(lambda a: np.broadcast_to(a, shape).ravel(), (window, fixed))
    for _ in range(REJECTION_ROUNDS):
        if family.period is not None:
            x[left] = low[left] + (x[left] - low[left]) % family.period
        left = left[(x[left] <= low[left]) | (x[left] > high[left])]
        own = {name: column[left] for name, column in fixed.items()}
        if not left.size:
            return x.reshape(shape)
        x[left] = fit.sample(len(left), rng, **own)
    x[left] = inverse(fit, 1 - rng.random(len(left)), low[left], high[left], own)
    return x.reshape(shape)


def inverse(fit: Fit, shares: np.ndarray, low: Any, high: Any, fixed: Any) -> np.ndarray:
    """The least values that `shares_below` takes to `shares`, by halving a range of floats."""
    if np.all((low == -np.inf) & (high == np.inf)):
        return fit.quantile(shares, **fixed)

    def rank(x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)

    def value(rank: np.ndarray) -> np.ndarray:
        return np.sign(rank) * np.abs(rank).view(float)

    below, above = (rank(end + 0 * shares) for end in (low, high))
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        reached = shares_below(fit, value(middle), low, high, fixed) >= shares
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return np.ceil(value(above)) if getattr(fit.model, "discrete", False) else value(above)


def shares_below(fit: Fit, x: Any, low: Any, high: Any, fixed: Mapping[str, Any]) -> np.ndarray:
    """P(X <= x) given that low < X <= high. For a batch, each array has a row for each dataset."""
    assert isinstance(fit.model, Family)
    period, x = fit.model.period, np.clip(x, low, high)

    def at_each(what: str) -> list[np.ndarray]:
        ends = (np.reshape(end, np.shape(end) or (1,) * x.ndim) for end in (x, low, high))
        return [distribution.by_dataset(fit, what, end, fixed) for end in ends]

    with np.errstate(invalid="ignore", divide="ignore"):
        if period is not None:
            here, first, last = map(np.exp, at_each("logcdf"))
            whole = np.where(high - low < period * (1 - 1e-12), (last - first) % 1, 1)
            return np.where(x >= high, 1.0, np.minimum((here - first) % 1 / whole, 1))
        here, first, last = at_each("logsf")
        shares, is_low = np.expm1(here - first) / np.expm1(last - first), last > -1e-100
        if is_low.any():  # so far down that the upper tail has no digits left
            here, first, last = at_each("logcdf")
            shares = np.where(is_low, 1 - np.expm1(here - last) / np.expm1(first - last), shares)
        return np.abs(shares)
