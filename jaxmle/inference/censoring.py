"""Censoring for drawn values, like that of the data."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.data import survival
from jaxmle.data.sample import Sample
from jaxmle.families.family import Family

if TYPE_CHECKING:
    from jaxmle.result import Fit


def censoring(
    family: Family, fit: Fit, sample: Sample
) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """Each row keeps the limits that it shows, and is given others that agree with what it shows.

    A row that was an interval is again one of a run of equal intervals.
    """
    lower, upper = sample.ends
    first, last = family.domain(fit.params | sample.per_row).tidied(lower, upper)
    is_exact = lower == upper
    is_left, is_right = ~is_exact & (first == -np.inf), ~is_exact & (last == np.inf)
    if family.period is not None:
        is_left = is_right = np.zeros_like(is_exact)
    right = _limits(np.where(is_right, lower, upper), is_right)
    left = _limits(-np.where(is_left, upper, lower), is_left)
    is_closed = ~is_left & ~is_right
    with np.errstate(invalid="ignore"):
        widths, origins = upper - lower, np.nan_to_num(np.where(is_left, upper, lower), neginf=0)

    def censor(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        most, least = right(rng, x.shape), -left(rng, x.shape)
        # With no closed row to go by, each unit was inspected once.
        borrowed = rng.choice(widths[is_closed], x.shape) if is_closed.any() else np.inf
        width = np.where(is_closed, widths, borrowed)
        if not is_closed.any():
            most = least = origins
        with np.errstate(invalid="ignore", divide="ignore"):
            top = origins + np.ceil((x - origins) / width) * width
            ends = np.maximum(top - width, least), np.minimum(top, most)
        cases = [x > most, x <= least, width == 0]
        data = np.select(cases, [most, -np.inf, x], ends[0])
        return data, np.select(cases, [np.inf, least, x], ends[1])

    return censor


def _limits(times: np.ndarray, is_limit: np.ndarray) -> Callable[..., np.ndarray]:
    """Draws of each row's upper limit: its time, or a later one by Kaplan and Meier's curve."""
    if not is_limit.any():
        return lambda rng, shape: np.full(shape, np.inf)
    ends = (
        np.where(is_limit, times, np.nextafter(times, -np.inf)),
        np.where(is_limit, times, np.inf),
    )
    curve = survival.estimate(Sample(ends[0], np.ones(len(times)), {}, ends[1]))
    reached = np.r_[1, curve.height][np.searchsorted(curve.x, ends[0], "right")]

    def draw(rng: np.random.Generator, shape: Any) -> np.ndarray:
        places = np.searchsorted(-curve.height, -reached * rng.random(shape))
        return np.where(is_limit, times, np.maximum(np.r_[curve.x, np.inf][places], times))

    return draw
