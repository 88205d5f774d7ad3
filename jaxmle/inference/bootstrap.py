"""Refits to resampled or simulated data, and the intervals that they give."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
import scipy

from jaxmle.data.sample import Sample
from jaxmle.engine.run import run_stacked
from jaxmle.engine.task import Plan
from jaxmle.errors import check_count, counted, require_known
from jaxmle.families.family import Family
from jaxmle.inference import drawing, intervals, quantities
from jaxmle.inference.asking import stacked
from jaxmle.inference.quantities import Target
from jaxmle.inference.streaming import check_memory, seeded, streamed
from jaxmle.model import Params
from jaxmle.status import Status
from jaxmle.tables import Shown, Table, digits, number

if TYPE_CHECKING:
    from jaxmle.result import Fit

MOST_LEFT_OUT = 1_000
Method = Literal["percentile", "bca"]


def refitted(fit: Fit, stack: Sample) -> Fit:
    """The same model, fixed values and bounds, fitted by the default method to each of a stack."""
    assert fit._task is not None
    plan, count = Plan.default(fit.model, fit._task.known), len(jax.tree.leaves(stack)[0])
    task = fit._task.by_default(plan)._replace(sample=None)
    if isinstance(fit.model, Family):
        task = task._replace(init={})
    elif fit.status == Status.CONVERGED:  # a custom model has no better start
        task = task._replace(init={name: fit.params[name] for name in fit._free})
    task = task.map_datasets(lambda array: stacked(array, count))
    solution, copy = run_stacked(plan, task._replace(sample=stack))
    return fit.of(plan, copy, solution.without_failures())


def replicated(
    fit: Fit, scheme: drawing.Scheme, count: int, seed: Any, title: str, work: Any
) -> Any:
    """`work` on the stacks that a scheme draws."""
    check_memory(count, fit._layout.size, scheme.rows)
    return streamed(
        scheme.draw,
        lambda drawn: work(scheme.completed(drawn)),
        count,
        scheme.rows,
        seeded(seed),
        title,
    )


def failures_of(status: np.ndarray) -> dict[Status, int]:
    counts = np.bincount(np.ravel(status))
    return {Status(code): int(n) for code, n in enumerate(counts) if n and code > Status.BOUNDARY}


def failure_notes(failures: dict[Status, int]) -> list[str]:
    kinds = ", ".join(f"{count:,} {status}" for status, count in failures.items())
    return [f"Left out {counted(sum(failures.values()), 'failed fit')}: {kinds}."] * bool(failures)


def bootstrap(fit: Fit, replicates: int, seed: Any, parametric: bool | None) -> Bootstrap:
    count = check_count(replicates, "replicates", 2)
    if parametric is None:  # resampled extremes say little about the end of a support
        parametric = isinstance(fit.model, Family) and fit.model.abrupt
    scheme = drawing.by_model(fit) if parametric else drawing.by_resampling(fit)
    fits = replicated(fit, scheme, count, seed, "bootstrap", lambda stack: _estimates(fit, stack))
    return Bootstrap(fit, fits._locked(), bool(parametric))


def _estimates(fit: Fit, stack: Sample) -> Fit:
    return replace(refitted(fit, stack), _task=None)


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Shown):
    """A fit, and its refits to other datasets. Those that failed are counted and left out."""

    fit: Fit
    fits: Fit
    """Every refit, as a batch that does not keep its data."""
    parametric: bool

    @property
    def failures(self) -> dict[Status, int]:
        return failures_of(self.fits.status)

    @property
    def params(self) -> dict[str, Any]:
        """The estimates of the refits that converged."""
        return self.fit._layout.unflatten(self.fits._solution.theta[self.fits.converged])

    @property
    def se(self) -> dict[str, Any]:
        """The standard deviation of each estimate."""
        return self.fit._layout.unflatten(_deviation(self._draws(quantities.parameters)))

    def confint(self, level: float = 0.95, method: Method = "bca") -> dict[str, tuple[Any, Any]]:
        """`{name: (low, high)}`, by plain percentiles or by bias-corrected and accelerated ones."""
        target = quantities.parameters(self.fit)
        return intervals.by_name(target, self.ends(quantities.parameters, level, method)[1])

    def derive(
        self, function: Callable[[Params], Any], level: float = 0.95, method: Method = "bca"
    ) -> intervals.Estimate:
        """The estimate, standard error and interval of a JAX function of the parameters."""
        make = functools.partial(quantities.of_function, function=function)
        return intervals.estimated(make(self.fit), *self.ends(make, level, method))

    def ends(self, make: Callable[[Fit], Target], level: float, method: str) -> Any:
        """The standard errors and the intervals of a quantity's flat numbers."""
        intervals.check_level(level)
        require_known(method, ("percentile", "bca"), "bootstrap interval")
        if sum(self.failures.values()) > len(self.fits) * (1 - level) / 2:
            note = f"{failure_notes(self.failures)[0]} That is enough to shift the interval."
            warnings.warn(note, RuntimeWarning, stacklevel=3)
        target, draws = make(self.fit), self._draws(make)
        z = scipy.special.ndtri([[0.5 - level / 2], [0.5 + level / 2]]) + np.zeros(draws.shape[1])
        if method == "bca":
            below = np.mean([draws < target.estimate, draws <= target.estimate], axis=(0, 1))
            bias = scipy.special.ndtri(below.clip(0.5 / len(draws), 1 - 0.5 / len(draws)))
            z = bias + (bias + z) / np.maximum(1 - self._acceleration(make) * (bias + z), 1e-9)
        # Beside a cliff the refits err as the fit did, all to one side, so they are reflected.
        side = intervals.cliff_sides(self.fit, target)
        shares = np.where(side == 0, scipy.special.ndtr(z), np.where(side > 0, 1 - level, level))
        low, high = np.array([_quantiles(*pair) for pair in zip(draws.T, shares.T, strict=True)]).T
        with np.errstate(invalid="ignore"):
            far = np.clip(2 * target.estimate - low, target.low, target.high)
        cases = [side < 0, side > 0]
        ends = (
            np.select(cases, [far, target.estimate], low),
            np.select(cases, [target.estimate, far], high),
        )
        return _deviation(draws), ends

    def _draws(self, make: Callable[[Fit], Target], fits: Fit | None = None) -> np.ndarray:
        fits = fits or self.fits
        if not fits.converged.any():
            raise ValueError(f"No refit found a maximum: {fits.message}.")
        return make(fits).around(make(self.fit).estimate)[fits.converged]

    def _acceleration(self, make: Callable[[Fit], Target]) -> np.ndarray:
        """A sixth of the skewness of the estimate, from the influence of each observation."""
        fits, weights = self._jackknife
        draws, weights = self._draws(make, fits), weights[fits.converged]
        with np.errstate(all="ignore"):
            pulls = np.average(draws, 0, weights) - draws
            third, second = (np.average(pulls**power, 0, weights) for power in (3, 2))
            return np.nan_to_num(
                third / second**1.5 / (6 * self.fit.n_obs**0.5), posinf=0, neginf=0
            )

    @functools.cached_property
    def _jackknife(self) -> tuple[Fit, np.ndarray]:
        """The fits that leave out one observation, of a random few if there are many."""
        fit, rng = self.fit, np.random.default_rng(0)
        weights = drawing.row_weights(fit, fit._checked_task(), 'BCa, unlike method="percentile",')
        rows, shares = np.arange(len(weights)), weights
        if len(rows) > MOST_LEFT_OUT:
            rows, shares = (
                rng.choice(rows, MOST_LEFT_OUT, p=weights / weights.sum()),
                np.ones(MOST_LEFT_OUT),
            )
        waiting = iter(rows)

        def draw(_: np.random.Generator, count: int) -> Sample:
            left_out = np.fromiter(waiting, int, count)[:, None] == np.arange(len(weights))
            return drawing.varying(weights=np.maximum(weights - left_out, 0))

        scheme = drawing.by_resampling(fit)._replace(draw=draw)
        return replicated(
            fit, scheme, len(rows), 0, "jackknife", lambda s: _estimates(fit, s)
        ), shares

    def _table(self) -> Table:
        title = f"{'parametric' if self.parametric else 'nonparametric'} bootstrap of the "
        title += f"{self.fit.model.name} fit, with {counted(len(self.fits), 'replicate')}"
        if not self.fits.converged.any():
            return Table(title, notes=failure_notes(self.failures))
        with warnings.catch_warnings(action="ignore"):
            se, ends = self.ends(quantities.parameters, 0.95, "percentile")
        columns = zip(self.fit.free, self.fit._solution.theta, se, *ends, strict=True)
        rows = [
            [name, digits(x, e), number(e), digits(low, e), digits(high, e)]
            for name, x, e, low, high in columns
        ]
        return Table(
            title,
            [["", "estimate", "std. error", "2.5%", "97.5%"], *rows],
            failure_notes(self.failures),
        )


def _deviation(draws: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(draws).any(axis=0), np.inf, draws.std(axis=0, ddof=len(draws) > 1))


def _quantiles(draws: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Interpolated, but for next to an infinite draw."""
    return np.quantile(draws, shares, method="nearest" if np.isinf(draws).any() else "linear")
