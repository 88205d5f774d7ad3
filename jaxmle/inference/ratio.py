"""The likelihood ratio test of one fit against a larger one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import scipy

from jaxmle import families
from jaxmle.data.sample import Sample
from jaxmle.errors import DataError, check_count, counted
from jaxmle.families.compound import Compound
from jaxmle.families.family import Family, Limit
from jaxmle.families.inflation import ZeroInflated
from jaxmle.families.mixing import Mixture
from jaxmle.inference import drawing
from jaxmle.inference.asking import settled
from jaxmle.inference.bootstrap import failure_notes, failures_of, refitted, replicated
from jaxmle.inference.goodness import exceedance
from jaxmle.model import Model
from jaxmle.status import Status
from jaxmle.tables import Shown, Table, number

if TYPE_CHECKING:
    from jaxmle.result import Fit

DEFAULT_REPLICATES = 999
IRREGULAR = 2  # or more limits: the deviance has no distribution that holds in general


@dataclass(frozen=True, repr=False, eq=False)
class RatioTest(Shown):
    """A small `pvalue` says that the data needs the larger model."""

    models: tuple[str, str]
    statistic: float
    """Twice the gain in log likelihood."""
    df: int
    pvalue: float
    reference: str
    """The distribution that the statistic was compared with."""
    failures: dict[Status, int] = field(default_factory=dict)

    def _table(self) -> Table:
        cells = [" against ".join(self.models), number(self.statistic, 4), str(self.df)]
        rows = [["", "statistic", "df", "p-value"], [*cells, number(self.pvalue)]]
        notes = [f"The p-value is from {self.reference}.", *failure_notes(self.failures)]
        return Table("likelihood ratio test", rows, notes)


def likelihood_ratio_test(
    restricted: Fit,
    full: Fit,
    *,
    boundary: int | None = None,
    replicates: int | None = None,
    seed: Any = 0,
) -> RatioTest:
    """Test a fit against one of a model that contains it, to the same data.

    Args:
        restricted: the fit of the smaller model.
        full: the fit of the larger.
        boundary: how many of the larger model's parameters the smaller holds at a limit. It is
            worked out for built-in families, and for a value fixed at an end of `bounds`.
        replicates: take the p-value from this many datasets drawn from `restricted`. That is the
            default, with 999, where no chi-square holds: for mixtures, cliffs and several limits.
        seed: for those datasets.
    """
    if not all(hasattr(fit, "_solution") for fit in (restricted, full)):
        raise TypeError("likelihood_ratio_test needs two results of jm.fit.")
    restricted, full = (settled(fit, "The test", one=True) for fit in (restricted, full))
    _require_same_data(restricted, full)
    df = full._layout.dimension - restricted._layout.dimension
    if df < 1:
        raise ValueError(
            "The second fit must estimate more parameters than the first: the order is "
            "(restricted, full). For models that are not nested, use jm.compare."
        )
    limits = (
        _limits_between(restricted, full)
        if boundary is None
        else check_count(boundary, "boundary", 0)
    )
    statistic, noise = 2 * float(full.loglik - restricted.loglik), 1e-6 + 1e-12 * abs(full.loglik)
    if statistic < -noise:
        raise ValueError(
            f"The larger model's log likelihood is lower, by {-statistic / 2:.3g}. It does not "
            "contain the smaller one, or its fit is a local maximum: refit it with init=."
        )
    statistic, names = (
        statistic if statistic > noise else 0.0,
        (restricted.model.name, full.model.name),
    )
    if replicates is not None or limits >= IRREGULAR:
        count = check_count(DEFAULT_REPLICATES if replicates is None else replicates, "replicates")
        null, status = _simulated(restricted, full, count, seed)
        null = null[status <= Status.BOUNDARY]
        reference = f"{counted(len(null), 'dataset')} drawn from the smaller model"
        return RatioTest(
            names, statistic, df, exceedance(null, statistic), reference, failures_of(status)
        )
    degrees = np.arange(df - limits, df + 1)
    tails = np.where(
        degrees > 0, scipy.special.chdtrc(np.maximum(degrees, 1), statistic), statistic == 0
    )
    reference = " and ".join(f"chi-square({degree})" for degree in degrees)
    return RatioTest(
        names, statistic, df, float(tails.mean()), "an equal mixture of " * limits + reference
    )


def _simulated(restricted: Fit, full: Fit, count: int, seed: Any) -> Any:
    def work(stack: Sample) -> tuple[np.ndarray, np.ndarray]:
        small = refitted(restricted, stack)
        own = {} if full._task is None else full._task.sample.per_row
        if lacking := own.keys() - stack.per_row.keys():
            raise ValueError(
                f"The larger model fixes {min(lacking)} row by row and the smaller does not, so it "
                "does not contain the smaller."
            )
        large = refitted(full, stack._replace(per_row={name: stack.per_row[name] for name in own}))
        gain = large.loglik - small.loglik
        if not isinstance(full.model, Mixture):
            return 2 * gain, np.maximum(small.status, large.status)
        # A spare component that finds nothing to hold gains nothing.
        is_spare = large._solution.ending > 0
        return 2 * np.where(is_spare, 0, gain), np.maximum(small.status, large.status * ~is_spare)

    return replicated(restricted, drawing.by_model(restricted), count, seed, "ratio test", work)


def _require_same_data(*fits: Fit) -> None:
    def rows(fit: Fit) -> list[np.ndarray]:
        task, model = fit._checked_task(), fit.model
        sample = task.sample
        weights = np.ones(sample.length) if sample.weights is None else sample.weights
        if isinstance(model, Model) or any(isinstance(other.model, Model) for other in fits):
            leaves = jax.tree.leaves((sample.data, sample.upper, sample.window))
            return [weights, *leaves]
        given = [task.known[name] for name in model.given]
        columns = np.broadcast_arrays(*sample.ends, *(sample.window or (-np.inf, np.inf)), *given)
        distinct, places = np.unique(columns, axis=1, return_inverse=True)
        return [np.bincount(places.ravel(), weights), distinct]

    first, second = map(rows, fits)
    is_same = first[0].shape == second[0].shape and np.allclose(first[0], second[0], 1e-12, 0)
    # A larger custom model may have more covariates, but it shares its outcome with the smaller.
    shared = [any(np.array_equal(a, b) for b in second[1:]) for a in first[1:]]
    if all(isinstance(fit.model, Model) for fit in fits):
        shared = [
            found or _are_columns(a, second[1:]) for a, found in zip(first[1:], shared, strict=True)
        ]
    if not (is_same and all(shared)):
        raise DataError(
            "These fits are to different data, so their likelihoods cannot be compared. The "
            "values, weights, censoring and truncation must be the same."
        )


def _are_columns(array: np.ndarray, others: list[np.ndarray]) -> bool:
    """Is each column of this array a column of one of the others?"""

    def columns(array: np.ndarray) -> set[bytes]:
        return {
            column.tobytes()
            for column in np.array(array, float, ndmin=1).reshape(len(np.atleast_1d(array)), -1).T
        }

    return columns(array) <= set().union(*map(columns, others))


def _limits_between(restricted: Fit, full: Fit) -> int:
    small, large = restricted.model, full.model
    count = 0
    if isinstance(small, Family) and isinstance(large, Family):
        found = _nesting(small, large)
        if found is None:
            raise ValueError(
                f"The {small.name} family is no special case of the {large.name}, so the test does "
                "not apply. Use jm.compare."
            )
        freed = set(full._free) - set(restricted._free)
        # An end of the support gains by its cliff, far more than an ordinary parameter does.
        count = found + IRREGULAR * bool(freed & large.edges(1.0).keys())
    assert full._task is not None
    for name, ends in full._task.bounds.items():
        if name in restricted._fixed:
            count += int(
                np.sum((restricted._fixed[name] == ends[0]) | (restricted._fixed[name] == ends[1]))
            )
    return count


def _nesting(small: Family, large: Family) -> int | None:
    """How many limits `large` must reach to be `small`; None if it never is."""
    if small == large:
        return 0
    if isinstance(large, Mixture):
        inner = small.family if isinstance(small, Mixture) else small
        is_alike = isinstance(small, Mixture) and (small.family, small.k) == (large.family, large.k)
        return 0 if is_alike else None if _nesting(inner, large.family) is None else IRREGULAR
    if isinstance(large, ZeroInflated):
        is_inflated = isinstance(small, ZeroInflated)
        found = _nesting(small.family if isinstance(small, ZeroInflated) else small, large.family)
        # Without a mass of its own at zero, a family never gives one.
        return (
            None
            if found is None
            else found + (not is_inflated) * (1 if large.discrete else IRREGULAR)
        )
    if isinstance(small, Compound) or small.discrete != large.discrete:
        return None
    ways = [(families.get(name), 0) for name in large.special_cases] + [
        (end.family, 1 if end.near is None else IRREGULAR)
        for end in large.endings
        if isinstance(end, Limit)
    ]
    counts = [
        count + rest
        for family, count in ways
        if (rest := _nesting_or_none(small, family)) is not None
    ]
    is_known = all(family in families.BY_NAME.values() for family in (small, large))
    return min(counts, default=None if is_known else 0)


def _nesting_or_none(small: Family, inner: Family) -> int | None:
    """Only the caller's own pair is taken on trust."""
    is_known = all(family in families.BY_NAME.values() for family in (small, inner))
    return _nesting(small, inner) if is_known or small == inner else None
