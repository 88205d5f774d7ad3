"""Distances between a uniform distribution and rows of weighted values or intervals in [0, 1]."""

import numpy as np

GRID = np.sin(np.linspace(0, np.pi / 2, 402)[1:-1]) ** 2
NARROW = 1e-7


def of_values(statistic: str, logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From the logs of the values. The integrals are exact, since the empirical cdf has steps."""
    if np.ptp(weights):
        order = logs.argsort(axis=1)
        logs, weights = (np.take_along_axis(array, order, 1) for array in (logs, weights))
    else:
        logs, weights = np.sort(logs, axis=1), weights[:1]
    n = weights.sum(axis=1)
    shares = weights / n[:, None]
    middles = shares.cumsum(axis=1) - shares / 2
    if statistic == "ks":
        return np.max(np.abs(np.exp(logs) - middles) + shares / 2, axis=1)
    if statistic == "cvm":
        return np.sum(weights * ((np.exp(logs) - middles) ** 2 + shares**2 / 12), axis=1)
    with np.errstate(divide="ignore"):
        total = -n
        for tail, factors in [(logs, middles), (np.log(-np.expm1(logs)), 1 - middles)]:
            # An estimate that puts an end of the support on a value would make this infinite.
            np.copyto(tail, -np.log(n + 1)[:, None], where=tail == -np.inf)
            total = total - 2 * np.vecdot(tail, weights * factors)
    return total


def of_intervals(
    statistic: str, lower: np.ndarray, upper: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each row is spread evenly over its interval, as the model would have it."""

    def passed(ends: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return tallied(np.searchsorted(GRID, ends), amounts, len(GRID) + 1).cumsum(axis=1)[:, :-1]

    is_wide, n = upper - lower > NARROW, weights.sum(axis=1)
    slopes = np.where(is_wide, weights / np.maximum(upper - lower, NARROW), 0)
    ramps = GRID * (passed(lower, slopes) - passed(upper, slopes)) - passed(lower, slopes * lower)
    below = ramps + passed(upper, np.where(is_wide, slopes * upper, weights))
    gaps = below / n[:, None] - GRID
    if statistic == "ks":
        return np.abs(gaps).max(axis=1)
    return n * (gaps**2 @ (np.gradient(GRID) / (GRID * (1 - GRID) if statistic == "ad" else 1)))


def tallied(places: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
    """For each row, the sum of its amounts at each of `size` places."""
    places = places + size * np.arange(len(amounts))[:, None]
    return np.bincount(places.ravel(), amounts.ravel(), size * len(amounts)).reshape(-1, size)
