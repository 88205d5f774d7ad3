"""The result of a fit, or of a batch of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmle import distribution, report, storage
from jaxmle.data.arrays import is_traced
from jaxmle.devices import spread_over
from jaxmle.engine.layout import Layout
from jaxmle.engine.run import blank_solutions
from jaxmle.engine.search import ON_KINKS, Solution
from jaxmle.engine.task import Plan, Separate, Task
from jaxmle.errors import require_known
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.inference import bootstrap, goodness, quantities, sandwich, sensitivity, uncertainty
from jaxmle.inference.asking import on_host, settled, task_of
from jaxmle.inference.intervals import Estimate
from jaxmle.inference.uncertainty import Method
from jaxmle.interop import records, scipy_stats
from jaxmle.model import Model, Params
from jaxmle.request import check_options, checked
from jaxmle.status import Status
from jaxmle.tables import Shown, Table


class Trace(NamedTuple):
    """The start and each step. In a batch, a fit that ends early repeats its last step."""

    params: dict[str, Any]
    loglik: Any
    grad_norm: Any
    """The gradient's length in standard errors, which is the distance left to the maximum."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """Estimates, their standard errors and the verdict on them. An immutable pytree.

    In a batch every field has a leading axis, and `fits[i]` is one `Fit`.
    """

    model: Family | Model
    _free: tuple[str, ...]
    _drop_missing: bool
    _separate: Separate | None
    _solution: Solution
    _fixed: dict[str, Any]
    _task: Task | None
    labels: tuple[Any, ...] | None = None
    """The name of each dataset of a batch, if they had names."""

    @staticmethod
    def of(plan: Plan, task: Task, solution: Solution) -> Fit:
        """One fit, or a stacked batch."""
        free = tuple(Layout.of(plan.model, task.known).free)
        task = task._replace(
            tol=np.full(solution.status.shape, task.tol),
            max_steps=np.full(solution.status.shape, task.max_steps),
        )
        return Fit(plan.model, free, plan.drop_missing, None, solution, task.fixed, task)._locked()

    @staticmethod
    def of_each(plan: Plan, layout: Layout, tasks: Sequence[Task | str], solution: Solution) -> Fit:
        """A batch of datasets that do not stack."""
        usable = [task for task in tasks if not isinstance(task, str)]
        xp = solution.theta.__array_namespace__()
        fixed = {
            name: xp.asarray(
                [value * np.nan if isinstance(t, str) else t.fixed[name] for t in tasks]
            )
            for name, value in (usable[0].fixed.items() if usable else ())
            if all(name in task.fixed for task in usable)
        }
        separate = None if is_traced(solution) else Separate(tasks)
        free = tuple(layout.free)
        return Fit(plan.model, free, plan.drop_missing, separate, solution, fixed, None)._locked()

    @staticmethod
    def at(model: Family | Model, params: dict[str, Any]) -> Fit:
        """A fit to no data with every parameter fixed, which stands for one distribution."""
        solution = blank_solutions(Plan(model, None, False), 1, 0, Status.CONVERGED)
        return Fit(
            model, (), False, None, jax.tree.map(lambda a: a[0, ...], solution), params, None
        )

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, and the fixed values that all observations share."""
        return self._in_order(self._layout.unflatten(self._solution.theta) | self._fixed)

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors. NaN for a fixed value, an estimate at a limit, or a failed fit."""
        errors = self._layout.unflatten(self.cov.diagonal(axis1=-2, axis2=-1) ** 0.5)
        return self._in_order(
            errors | {name: value * np.nan for name, value in self._fixed.items()}
        )

    @property
    def cov(self) -> Any:
        """The covariance matrix of the estimates, in the order of `free`."""
        return self._solution.cov if self._has_cov else self._late_cov

    @property
    def _has_cov(self) -> bool:
        """A search among many parameters leaves it until it is asked for."""
        return self._solution.cov.shape[-1] == self._layout.size

    @functools.cached_property
    def _late_cov(self) -> Any:
        return sensitivity.covariance(self)

    @property
    def free(self) -> list[str]:
        """The name of each estimated number, such as "scale" or "beta[2]"."""
        return self._layout.labels()

    @property
    def loglik(self) -> Any:
        """The log likelihood, with all its constants."""
        return self._solution.loglik[()]

    @property
    def aic(self) -> Any:
        return 2 * self._layout.dimension - 2 * self.loglik

    @property
    def bic(self) -> Any:
        n_obs = self._solution.n_obs
        with np.errstate(all="ignore"):
            return self._layout.dimension * n_obs.__array_namespace__().log(n_obs) - 2 * self.loglik

    @property
    def n_obs(self) -> Any:
        """The number of observations: with weights, their sum."""
        n_obs = self._solution.n_obs
        return int(n_obs) if self._is_plain and float(n_obs).is_integer() else n_obs[()]

    @property
    def steps(self) -> Any:
        """How many steps the optimiser took; 0 for a closed form."""
        return int(self._solution.steps) if self._is_plain else self._solution.steps

    @property
    def status(self) -> Any:
        """A `Status`; in a batch, an integer array that compares with them."""
        return Status(int(self._solution.status)) if self._is_plain else self._solution.status

    @property
    def converged(self) -> Any:
        """Whether the maximum was found, inside the range or at a limit."""
        return self.status <= Status.BOUNDARY

    @property
    def message(self) -> str:
        """The status in words: for a failure, the cause and what to do."""
        return report.message(self)

    @property
    def trace(self) -> Trace | None:
        """With `trace=True`, the optimiser's path."""
        if self._solution.path is None:
            return None
        path = self._solution.path
        theta, loglik, distance = (a[: self.steps + 1] for a in path) if self._is_plain else path
        return Trace(self._layout.unflatten(theta), loglik, distance)

    @property
    def limit(self) -> tuple[Family, dict[str, Any]] | None:
        """For one fit that ran to a simpler family: that family and its parameters."""
        if self.shape:
            raise TypeError("Only one fit has a limit. Pick one from the batch: fits[0].")
        ending = self._ending
        if not isinstance(ending, Limit) or not self.converged:
            return None
        return ending.family, ending.simplify(self.params, self._solution.extra)

    def pdf(self, x: Any, **fixed: Any) -> Any:
        """The density, or for counts the mass, at `x`. A batch adds its axes in front.

        Keywords replace fixed values, as in `fit.pdf(3, trials=10)`. One that differed between
        observations must be replaced, unless `x` too has a value for each of them.
        """
        return distribution.evaluate(self, "pdf", x, fixed)

    def cdf(self, x: Any, **fixed: Any) -> Any:
        """The probability of a value of `x` or less."""
        return distribution.evaluate(self, "cdf", x, fixed)

    def sf(self, x: Any, **fixed: Any) -> Any:
        """The probability of a value above `x`, accurate where `1 - cdf(x)` is not."""
        return distribution.evaluate(self, "sf", x, fixed)

    def logpdf(self, x: Any, **fixed: Any) -> Any:
        return distribution.evaluate(self, "logpdf", x, fixed)

    def logcdf(self, x: Any, **fixed: Any) -> Any:
        return distribution.evaluate(self, "logcdf", x, fixed)

    def logsf(self, x: Any, **fixed: Any) -> Any:
        return distribution.evaluate(self, "logsf", x, fixed)

    def quantile(self, q: Any, **fixed: Any) -> Any:
        """The least value whose cdf reaches `q`. For 0 and 1, the ends of the support."""
        return distribution.evaluate(self, "quantile", q, fixed)

    def sample(self, n: int | Sequence[int], seed: Any = None, **fixed: Any) -> Any:
        """`n` random values. `seed` is an integer or a NumPy generator; None draws afresh."""
        return distribution.sample(self, n, seed, fixed)

    def confint(
        self, level: float = 0.95, method: Method = "profile", **options: Any
    ) -> dict[str, tuple[Any, Any]]:
        """`{name: (low, high)}` for each estimated parameter. In a batch, a failed fit's is NaN.

        `method` is "profile", "wald" or "bootstrap". The last takes the options of `bootstrap`.
        """
        found = uncertainty.estimate(self, quantities.parameters, level, method, options).interval
        return {name: (found[0][name], found[1][name]) for name in self._free}

    def derive(
        self,
        function: Callable[[Params], Any],
        level: float = 0.95,
        method: Method = "profile",
        **options: Any,
    ) -> Estimate:
        """The estimate, standard error and interval of a JAX function of the parameters."""
        return uncertainty.estimate(
            self, lambda fit: quantities.of_function(fit, function), level, method, options
        )

    def derive_quantile(
        self, q: Any, level: float = 0.95, method: Method = "profile", **options: Any
    ) -> Estimate:
        """`derive` for `quantile(q)`: a return level, or a B10 life."""
        return uncertainty.estimate_of(self, "quantile", q, level, method, options)

    def derive_sf(
        self, x: Any, level: float = 0.95, method: Method = "profile", **options: Any
    ) -> Estimate:
        """`derive` for `sf(x)`, the probability of a value above `x`."""
        return uncertainty.estimate_of(self, "sf", x, level, method, options)

    def influence(self) -> dict[str, Any]:
        """How far each observation moves each estimate: its derivative in that row's weight.

        Each array has a first axis of rows. It is close to the estimate less the one without it.
        """
        return self._layout.unflatten(sensitivity.influence(settled(self, "influence", one=True)))

    def sandwich(self, clusters: Any = None) -> sandwich.Sandwich:
        """A covariance that holds when the model is wrong, or rows of one cluster are dependent."""
        return sandwich.sandwich(settled(self, "sandwich", one=True), clusters)

    def bootstrap(
        self,
        replicates: int = 2000,
        seed: Any = 0,
        *,
        parametric: bool | None = None,
        mesh: Mesh | None = None,
    ) -> bootstrap.Bootstrap:
        """Refit to resampled rows, or if `parametric`, to datasets drawn from this fit.

        It is parametric by default only where the support ends at a parameter. A `mesh` spreads
        the refits over its devices.
        """
        fit = settled(self, "bootstrap", one=True)
        with spread_over(mesh):
            return bootstrap.bootstrap(fit, replicates, seed, parametric)

    def goodness_of_fit(
        self, statistic: str | None = None, *, replicates: int = 999, seed: Any = 0
    ) -> goodness.GoodnessOfFit:
        """Test whether the data came from this model, by refitting datasets drawn from it.

        `statistic` is "ad", "ks", "cvm" or "chi2". The default is "chi2" for counts and bins, and
        otherwise "ad".
        """
        return goodness.test(
            settled(self, "goodness_of_fit", one=True), statistic, replicates, seed
        )

    def to_frame(self) -> Any:
        """A pandas frame, with a row for each number of one fit, or each dataset of a batch."""
        return records.to_frame(on_host(self, "to_frame"))

    def to_dict(self) -> dict[str, Any]:
        """The results as valid JSON values: NaN is None, and infinity the text "Infinity"."""
        return records.to_dict(on_host(self, "to_dict"))

    def to_scipy(self, **fixed: Any) -> Any:
        """The same distribution, as a frozen one of `scipy.stats`."""
        return scipy_stats.frozen(settled(self, "to_scipy", one=True), fixed)

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one fit; the leading axes of a batch."""
        return np.shape(self._solution.status)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This is one fit, not a batch. Its estimates are in fit.params.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    @property
    def by_label(self) -> dict[Any, Fit]:
        """Each fit of a batch of named datasets. Unlike an index, it takes integer labels."""
        if self.labels is None:
            raise TypeError("These datasets have no labels. Pass fit_many a mapping, or groups.")
        return dict(zip(self.labels, self, strict=True))

    def __getitem__(self, index: Any) -> Fit:
        """One fit of a batch by its position or name, or several by a slice, mask or positions."""
        count = len(self)
        if isinstance(index, str):
            index = self._position(index)
        elif isinstance(index, list) and index and isinstance(index[0], str):
            index = list(map(self._position, index))
        if not is_traced(index):  # JAX would clamp a position that is out of range
            index = range(count)[index] if isinstance(index, int) else np.arange(count)[index]
        picked: Fit = jax.tree.map(lambda array: array[index], self)
        if self.labels is not None and len(self.shape) == 1:
            is_batch = np.ndim(index) == 1 and not is_traced(index)
            picked = replace(
                picked, labels=tuple(self.labels[i] for i in index) if is_batch else None
            )
        if self._separate is None:
            return picked._locked()
        tasks = self._separate.tasks
        if np.ndim(index):
            return replace(picked, _separate=Separate([tasks[i] for i in index]))._locked()
        task = tasks[index]
        if isinstance(task, str):
            return replace(picked, _separate=Separate([task]))
        return replace(picked, _separate=None, _fixed=task.fixed, _task=task)._locked()

    def __contains__(self, label: Any) -> bool:
        return label in (self.labels or ())

    def _position(self, name: str) -> int:
        names = list(map(str, self.labels or ()))
        require_known(name, names, "dataset")
        return names.index(name)

    def _table(self) -> Table:
        return Table(f"Fit({self.model.name}, traced)") if is_traced(self) else report.summary(self)

    def __getstate__(self) -> dict[str, Any]:
        return storage.state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(storage.fields_from(state))
        self._locked()

    @property
    def _layout(self) -> Layout:
        return Layout({name: self.model.params[name] for name in self._free})

    @property
    def _ending(self) -> Limit | Obstacle | None:
        code = int(self._solution.ending)
        return self.model.endings[code - 1] if code and isinstance(self.model, Family) else None

    @property
    def _on_kinks(self) -> np.ndarray:
        """Which estimates of one fit lie on a kink or cliff, where no Hessian tells their moves."""
        model = self.model
        if isinstance(model, Model):
            return np.full(self._layout.size, self._solution.ending == ON_KINKS)
        return self._layout.each(lambda name, _: name in model.kinks).astype(bool)

    @property
    def _is_plain(self) -> bool:
        return not self.shape and not isinstance(self._solution.status, jax.core.Tracer)

    def _checked_task(self) -> Task:
        """What one fit was fitted to, less the rows that did not count. Raises if it was bad."""
        task = task_of(self)
        check_options(self.model, task)
        return checked(Plan(self.model, None, self._drop_missing), task)

    def _in_order(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: values[name][()] for name in [*self.model.params, *values] if name in values}

    def _locked(self) -> Fit:
        for array in jax.tree.leaves((self._solution, self._fixed)):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        return self


jax.tree_util.register_dataclass(
    Fit,
    data_fields=["_solution", "_fixed", "_task"],
    meta_fields=["model", "_free", "_drop_missing", "_separate", "labels"],
)
