"""The covariance of the estimates from the scatter of the rows' scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.data.arrays import MISSING_MARKERS
from jaxmle.engine.task import unused_rows
from jaxmle.errors import DataError, counted
from jaxmle.inference import intervals, quantities, sensitivity
from jaxmle.inference.drawing import row_weights
from jaxmle.model import Params
from jaxmle.tables import Shown, Table, digits, number

if TYPE_CHECKING:
    from jaxmle.result import Fit


@dataclass(frozen=True, repr=False, eq=False)
class Sandwich(Shown):
    """A robust covariance, with the Wald intervals that go with it."""

    fit: Fit
    cov: np.ndarray
    """In the order of `fit.free`."""
    clusters: int | None

    @property
    def se(self) -> dict[str, Any]:
        return self.fit._layout.unflatten(self.cov.diagonal() ** 0.5)

    def confint(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        target = quantities.parameters(self.fit)
        return intervals.by_name(target, self._ends(target, level))

    def derive(self, function: Callable[[Params], Any], level: float = 0.95) -> intervals.Estimate:
        target = quantities.of_function(self.fit, function)
        return intervals.estimated(target, target.se(self.cov), self._ends(target, level))

    def _ends(self, target: quantities.Target, level: float) -> intervals.Ends:
        intervals.check_level(level)
        return intervals.wald(self.fit, target, target.se(self.cov), level)

    def _table(self) -> Table:
        fit = self.fit
        errors = (cov.diagonal() ** 0.5 for cov in (self.cov, fit.cov))
        columns = zip(fit.free, fit._solution.theta, *errors, strict=True)
        rows = [[name, digits(x, se), number(se), number(plain)] for name, x, se, plain in columns]
        among = f", in {counted(self.clusters, 'cluster')}" if self.clusters else ""
        headings = ["", "estimate", "sandwich error", "model's error"]
        return Table(f"sandwich errors of the {fit.model.name} fit{among}", [headings, *rows])


def sandwich(fit: Fit, clusters: Any) -> Sandwich:
    task = fit._checked_task()
    weights = row_weights(fit, task, "A sandwich covariance")[:, None]
    # At a kink, the covariance rests on the model's own density there.
    unknown = np.isnan(fit.cov.diagonal()) | fit._on_kinks
    pulls = sensitivity.pulls(fit, task)
    count, cov = None, pulls.T @ (weights * pulls)
    if clusters is not None:
        groups = _groups(fit, clusters, len(weights))
        count, n = int(groups.max()) + 1, weights.sum()
        if count < 2:
            raise DataError("A clustered covariance needs at least two clusters.")
        sums = np.array([np.bincount(groups, column) for column in (weights * pulls).T])
        cov = sums @ sums.T * count / (count - 1) * (n - 1) / max(n - fit._layout.dimension, 1)
    return Sandwich(fit, np.where(unknown[:, None] | unknown, np.nan, cov), count)


def _groups(fit: Fit, clusters: Any, length: int) -> np.ndarray:
    """A number for the cluster of each row that was used."""
    assert fit._task is not None
    labels = np.asarray(clusters)
    unused = unused_rows(fit.model, fit._task.sample, fit._drop_missing)
    expected = len(unused) if unused.any() else length
    if labels.shape not in [(expected,), (expected, 1)]:
        raise DataError(
            f"clusters needs a label for each of {expected:,} rows, not {labels.shape}."
        )
    labels = labels.ravel()[~unused] if unused.any() else labels.ravel()
    if missing := sum(type(k).__name__ in MISSING_MARKERS or bool(k != k) for k in labels):
        raise DataError(f"Found {counted(missing, 'missing label')} in clusters.")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[
        1
    ]
