"""Tests of fit, with p-values from refits to datasets that are drawn from the fit itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle import distribution
from jaxmle.data.sample import Sample
from jaxmle.errors import check_count, require_known
from jaxmle.families.family import Family
from jaxmle.inference import drawing, statistics, windows
from jaxmle.inference.bootstrap import failure_notes, failures_of, refitted, replicated
from jaxmle.status import Status
from jaxmle.tables import Shown, Table, number

if TYPE_CHECKING:
    from jaxmle.result import Fit

NAMES = {
    "ad": "Anderson-Darling",
    "ks": "Kolmogorov-Smirnov",
    "cvm": "Cramér-von Mises",
    "chi2": "Pearson's chi-square",
}
LEAST_EXPECTED, MOST_CELLS = 5, 50
REFERENCE_DRAWS = 10  # for each row, to stand for a custom model's cdf

Measure = Callable[["Fit", Sample], np.ndarray]
"""A statistic for each of a batch of fits, from the stack that they were fitted to."""


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessOfFit(Shown):
    """A small `pvalue` says that the model would seldom give data as far from its own fit."""

    model: str
    name: str
    statistic: float
    pvalue: float
    null_distribution: np.ndarray
    """The statistic of each refit that converged."""
    failures: dict[Status, int]

    def _table(self) -> Table:
        cells = [number(self.statistic, 4), number(self.pvalue), f"{len(self.null_distribution):,}"]
        rows = [["", "statistic", "p-value", "refits"], [self.name, *cells]]
        return Table(f"goodness of the {self.model} fit", rows, failure_notes(self.failures))


def test(fit: Fit, statistic: str | None, replicates: int, seed: Any) -> GoodnessOfFit:
    count, sample = check_count(replicates, "replicates"), fit._checked_task().sample
    cells = _cells(fit, sample)
    statistic = ("ad" if cells is None else "chi2") if statistic is None else statistic
    require_known(statistic, NAMES, "statistic")
    scheme = drawing.by_model(fit)
    if statistic == "chi2":
        if cells is None:
            raise ValueError(
                "The chi-square statistic needs bins or exact counts that fill more cells than the "
                'model can match, and one distribution for all rows. Use "ad".'
            )
        measure = _pearson(cells)
    elif isinstance(fit.model, Family):
        measure = _of_cdf(statistic, fit.model)
    else:
        measure = _of_draws(statistic, sample, np.random.default_rng(seed))

    def work(stack: Sample) -> tuple[np.ndarray, np.ndarray]:
        fits = refitted(fit, stack)
        return measure(fits, stack), fits.status

    alone, stack = jax.tree.map(lambda array: np.asarray(array)[None], (fit, sample))
    [observed] = measure(alone, stack)
    null, status = replicated(fit, scheme, count, seed, "goodness of fit", work)
    null = null[status <= Status.BOUNDARY]
    return GoodnessOfFit(
        fit.model.name,
        NAMES[statistic],
        float(observed),
        exceedance(null, observed),
        null,
        failures_of(status),
    )


def exceedance(null: np.ndarray, observed: float) -> float:
    """The p-value, with the data as one more replicate. Rounding does not break a tie."""
    if not len(null):
        return np.nan
    return float(1 + np.sum(~(null < observed * (1 - 1e-6) - 1e-7))) / (1 + len(null))


def _cells(fit: Fit, sample: Sample) -> np.ndarray | None:
    """The edges of cells for bins or counts, pooled until each expects a few values."""
    if not isinstance(fit.model, Family):
        return None
    edges = drawing.bin_edges(fit)
    if edges is None:
        low, high = sample.window or np.array([[-np.inf], [np.inf]])
        if (
            not fit.model.discrete
            or sample.upper is not None
            or sample.per_row
            or low.size + high.size > 2
        ):
            return None
        shares = (np.arange(MOST_CELLS) + 0.5) / MOST_CELLS
        inner = windows.inverse(fit, shares, low, high, {})
        edges = np.unique([*low, *inner, *np.unique(sample.data), *high])
    expected = fit.n_obs * windows.shares_below(fit, edges, edges[0], edges[-1], {})
    least, kept = max(LEAST_EXPECTED, fit.n_obs / MOST_CELLS * (len(edges) > MOST_CELLS + 1)), [0]
    for index, total in enumerate(expected):
        if min(total - expected[kept[-1]], expected[-1] - total) >= least:
            kept.append(index)
    return edges[[*kept, -1]] if len(kept) > fit._layout.dimension + 1 else None


def _pearson(edges: np.ndarray) -> Measure:
    def measure(fits: Fit, stack: Sample) -> np.ndarray:
        places = np.searchsorted(edges[1:-1], stack.ends[1])
        seen = statistics.tallied(places, _weights(stack), len(edges) - 1)
        shares = np.diff(windows.shares_below(fits, edges[None], edges[0], edges[-1], {}))
        expected = shares * seen.sum(axis=1, keepdims=True)
        return np.sum((seen - expected) ** 2 / np.maximum(expected, 1e-300), axis=1)

    return measure


def _of_cdf(statistic: str, family: Family) -> Measure:
    def measure(fits: Fit, stack: Sample) -> np.ndarray:
        (lower, upper), weights = stack.ends, _weights(stack)
        if stack.upper is None and stack.window is None and not family.holds_low_end:
            logs = distribution.by_dataset(fits, "logcdf", lower, stack.per_row)
            return statistics.of_values(statistic, logs, weights)
        has_mass = (lower == upper) & (family.discrete | (family.holds_low_end & (lower == 0)))
        window = stack.window or np.full((2, len(lower), 1), [[[-np.inf]], [[np.inf]]])
        if family.period is not None and stack.window is None:
            window = lower.min(axis=1, keepdims=True) + np.array([[[0]], [[family.period]]])
        below, above = (
            windows.shares_below(fits, end, window[0], window[1], stack.per_row)
            for end in (lower - has_mass / 2, upper)
        )
        if stack.upper is None and not family.holds_low_end:
            with np.errstate(divide="ignore"):
                return statistics.of_values(statistic, np.log(above), weights)
        return statistics.of_intervals(statistic, below, above, weights)

    return measure


def _of_draws(statistic: str, sample: Sample, rng: np.random.Generator) -> Measure:
    """A custom model has no cdf, so each fit's is that of a larger sample from it."""
    if getattr(sample.data, "ndim", 0) != 1:
        raise TypeError(
            "A test of fit needs a model of one variable, whose data is a vector. For any other, "
            "compare it with a larger model by jm.likelihood_ratio_test."
        )
    size = REFERENCE_DRAWS * max(sample.length, 100)

    def measure(fits: Fit, stack: Sample) -> np.ndarray:
        drawn = np.sort(drawing.custom_datasets(fits.model, fits.params, rng, size))  # type: ignore[arg-type]
        below, above = (
            np.array([np.searchsorted(*pair, side) for pair in zip(drawn, stack.data, strict=True)])
            for side in ("left", "right")
        )
        return statistics.of_intervals(
            statistic, below / (size + 1), (above + 1) / (size + 1), _weights(stack)
        )

    return measure


def _weights(stack: Sample) -> np.ndarray:
    return np.broadcast_to(1.0, stack.data.shape) if stack.weights is None else stack.weights
