"""What a fit expects of its data, given the fixed values and the window of each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmle import distribution
from jaxmle.data.sample import Sample
from jaxmle.families.everywhere import log_density
from jaxmle.families.family import Family
from jaxmle.families.mixing import Mixture
from jaxmle.model import Model, Params
from jaxmle.result import Fit

MOST_AVERAGED = 5_000  # rows, when each has a distribution of its own


def densities(fit: Fit, sample: Sample, grid: np.ndarray) -> np.ndarray:
    """A row for each component of a mixture, or else one row. They add up to the density."""

    def of_rows(rows: Sample) -> np.ndarray:
        if isinstance(fit.model, Model):
            return fit.pdf(rows.data, **rows.per_row)[None]
        logs = distribution.apply(fit, _log_densities, rows.per_row, rows.data)
        if rows.window is None:
            return np.exp(logs)
        low, high = rows.window
        seen = (rows.data > low) & (rows.data <= high)
        return np.exp(np.where(seen, logs, -np.inf) - _log_total(fit, rows))

    return _averaged(of_rows, sample, grid)


def survivals(fit: Fit, sample: Sample, grid: np.ndarray, low: float, high: float) -> np.ndarray:
    """Like `densities`, for P(X > x) given that low < X <= high."""

    def of_rows(rows: Sample) -> np.ndarray:
        assert rows.window is not None
        logs = distribution.apply(fit, _log_betweens, rows.per_row, rows.data, rows.window[1])
        return np.exp(logs - _log_total(fit, rows))

    return _averaged(of_rows, sample._replace(window=(np.array([low]), np.array([high]))), grid)


def outermost(fit: Fit, sample: Sample) -> tuple[Any, Any]:
    """The range that the windows span; on a circle, at most one turn from the first row."""
    low, high = sample.window or (np.array(-np.inf), np.array(np.inf))
    if (period := getattr(fit.model, "period", None)) is None:
        return low.min(), high.max()
    first = sample.data.min() if sample.window is None else low.min()
    return first, min(high.max(), first + period)


def _averaged(function: Callable[..., np.ndarray], sample: Sample, grid: np.ndarray) -> np.ndarray:
    """The mean over the rows of `function`, which gets every pair of a row and a grid point."""
    weights, own = sample.weights, sample._replace(data=None, weights=None, upper=None)
    rows = np.arange(max(map(len, [*own.per_row.values(), *(own.window or ()), [0]])))
    if len(rows) > MOST_AVERAGED:
        rows = np.random.default_rng(0).choice(rows, MOST_AVERAGED, p=weights / weights.sum())
        weights = np.ones(len(weights))
    each = np.tile(rows, len(grid))
    pairs = own.map_rows(lambda column: column[each], len(weights))
    with np.errstate(invalid="ignore"):
        values = np.nan_to_num(function(pairs._replace(data=grid.repeat(len(rows)))))
    return np.average(values.reshape(-1, len(grid), len(rows)), axis=-1, weights=weights[rows])


def _log_total(fit: Fit, rows: Sample) -> np.ndarray:
    assert rows.window is not None
    return np.logaddexp.reduce(distribution.apply(fit, _log_betweens, rows.per_row, *rows.window))


def _log_densities(family: Family, params: Params, x: Any) -> Any:
    return _by_component(family, params, lambda family, params: log_density(family, params, x))


def _log_betweens(family: Family, params: Params, lower: Any, upper: Any) -> Any:
    return _by_component(family, params, lambda family, own: family.log_between(own, lower, upper))


def _by_component(family: Family, params: Params, function: Callable[..., Any]) -> Any:
    if isinstance(family, Mixture):
        return family.weighted(lambda own: function(family.family, own), params)
    return function(family, params)[None]
