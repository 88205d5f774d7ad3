"""What a simulation study found."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxmle.errors import counted
from jaxmle.inference import quantities
from jaxmle.result import Fit
from jaxmle.status import Status
from jaxmle.tables import Shown, Table, number


class Measured(NamedTuple):
    value: Any
    error: Any
    """The Monte Carlo standard error."""


@dataclass(frozen=True, repr=False, eq=False)
class Study(Shown):
    """Each summary maps a parameter's name to its value, with an axis in front for a list of sizes.

    Summaries are of the fits that converged.
    """

    fits: Fit
    """Every fit, as a batch of shape (replicates,) or (sizes, replicates)."""
    n: Any
    source: str
    """The name of the model that the data was drawn from."""
    level: float
    _truth: np.ndarray
    _covered: np.ndarray
    """For each fit and parameter: 1 or 0, or NaN where there is no truth or no interval."""
    _bound: np.ndarray

    @property
    def truth(self) -> dict[str, Any]:
        return self.fits._layout.unflatten(self._truth)

    @property
    def mean(self) -> dict[str, Measured]:
        return self._named(self._means(self._estimates))

    @property
    def bias(self) -> dict[str, Measured]:
        return self._named(self._means(self._estimates - self._truth))

    @property
    def sd(self) -> dict[str, Measured]:
        with np.errstate(all="ignore"):
            centred = self._estimates - self._means(self._estimates).value[..., None, :]
            return self._named(
                self._root(centred**2 * (self._counts / (self._counts - 1))[..., None])
            )

    @property
    def rmse(self) -> dict[str, Measured]:
        return self._named(self._root((self._estimates - self._truth) ** 2))

    @property
    def coverage(self) -> dict[str, Measured]:
        """The share of intervals that held the truth. One that could not be found is a miss."""
        return self._named(self._means(self._covered))

    @property
    def cramer_rao(self) -> dict[str, Any]:
        """The least standard deviation of an unbiased estimator; NaN where no such bound holds."""
        return self.fits._layout.unflatten(self._bound)

    @property
    def statuses(self) -> dict[Status, Measured]:
        """The share of fits with each status that occurred."""
        shares = {status: np.mean(self.fits.status == status, axis=-1) for status in Status}
        count = self.fits.shape[-1]
        return {k: Measured(p, np.sqrt(p * (1 - p) / count)) for k, p in shares.items() if p.any()}

    @property
    def failures(self) -> dict[Status, Measured]:
        return {
            status: share for status, share in self.statuses.items() if status > Status.BOUNDARY
        }

    @property
    def _estimates(self) -> np.ndarray:
        return quantities.parameters(self.fits).around(self._truth)

    @property
    def _counts(self) -> np.ndarray:
        return self.fits.converged.sum(axis=-1, keepdims=True)

    def _means(self, values: np.ndarray) -> Measured:
        kept = self.fits.converged[..., None]
        with np.errstate(all="ignore"):
            mean = values.sum(axis=-2, where=kept) / self._counts
            squares = np.sum((values - mean[..., None, :]) ** 2, axis=-2, where=kept)
            return Measured(mean, np.sqrt(squares / (self._counts * (self._counts - 1.0))))

    def _root(self, squares: np.ndarray) -> Measured:
        mean, error = self._means(squares)
        with np.errstate(all="ignore"):
            return Measured(np.sqrt(mean), error / (2 * np.sqrt(mean)))

    def _named(self, flat: Measured) -> dict[str, Measured]:
        values, errors = map(self.fits._layout.unflatten, flat)
        return {name: Measured(values[name], errors[name]) for name in values}

    def _flat(self, summary: dict[str, Measured]) -> list[np.ndarray]:
        """The values and the errors, with a row for each size and a column for each estimate."""
        parts = zip(*summary.values(), strict=True)
        return [np.hstack([np.reshape(a, (np.size(self.n), -1)) for a in part]) for part in parts]

    def _table(self) -> Table:
        is_known = not np.isnan(self._truth).all()
        columns = {
            "bias" if is_known else "mean": self.bias if is_known else self.mean,
            "sd": self.sd,
        }
        columns |= {"RMSE": self.rmse} if is_known else {}
        columns |= (
            {}
            if np.isnan(self._covered).all()
            else {f"{self.level * 100:g}% coverage": self.coverage}
        )
        sizes, labels = np.atleast_1d(self.n), self.fits.free

        def cells(summary: dict[str, Measured]) -> list[str]:
            return list(map(_with_error, *map(np.ravel, self._flat(summary))))

        names = [
            [label, f"{n:,}", number(truth, 6)]
            for n in sizes
            for label, truth in zip(labels, self._truth, strict=True)
        ]
        bounds = map(number, self._bound.ravel())
        body = zip(*map(cells, columns.values()), bounds, strict=True)
        rows = [[*name, *rest] for name, rest in zip(names, body, strict=True)]
        notes = ["± is the Monte Carlo standard error."]
        for status, (shares, errors) in self.statuses.items():
            pairs = zip(sizes, np.atleast_1d(shares), np.atleast_1d(errors), strict=True)
            if status != Status.CONVERGED:
                places = ", ".join(f"{p:.2%} ± {e:.2%} at n = {n:,}" for n, p, e in pairs)
                notes.append(f"{status}{', left out' * (status > Status.BOUNDARY)}: {places}.")
        datasets = counted(self.fits.shape[-1], f"{self.source} dataset")
        title = f"{self.fits.model.name} fits to {datasets}"
        return Table(title, [["", "n", "truth", *columns, "Cramér-Rao sd"], *rows], notes)


def _with_error(value: float, error: float) -> str:
    """To the second digit of the error."""
    if not (np.isfinite(value) and 0 < error < np.inf):
        return number(value)
    count = int(np.floor(np.log10(max(abs(value), error))) - np.floor(np.log10(error))) + 2
    return f"{value:#.{count}g} ± {error:#.2g}"
