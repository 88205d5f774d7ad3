"""Simulation studies: datasets drawn from known parameters, and fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmle.batching import first_dataset, read_batch
from jaxmle.data.arrays import as_array
from jaxmle.data.rules import enforce
from jaxmle.devices import spread_over
from jaxmle.engine.information import information
from jaxmle.engine.layout import Layout
from jaxmle.engine.run import run_stacked
from jaxmle.engine.task import Task, fixed_rules
from jaxmle.errors import check_count, require_known
from jaxmle.families import Family
from jaxmle.families.mixing import LOCATIONS, Mixture
from jaxmle.fitting import fit_many
from jaxmle.inference import drawing, intervals, quantities, windows
from jaxmle.inference.asking import stacked
from jaxmle.inference.streaming import check_memory, seeded, streamed
from jaxmle.inference.uncertainty import METHODS
from jaxmle.model import Model
from jaxmle.precision import arithmetic
from jaxmle.request import read_model, read_request, shape_of
from jaxmle.result import Fit
from jaxmle.study import Study

MOST_KEPT_VALUES = 2**23
INFORMATION_VALUES = 2**18


def simulate(
    model: str | Family | Model,
    params: Mapping[str, Any],
    n: int | Sequence[int],
    replicates: int = 1000,
    seed: Any = 0,
    *,
    data: Mapping[str, Any] | None = None,
    fit: str | Family | Model | None = None,
    truth: Mapping[str, Any] | None = None,
    observe: Callable[[Any, np.random.Generator], Any] | None = None,
    truncate: tuple[Any, Any] | None = None,
    level: float = 0.95,
    method: Literal["profile", "wald", "bootstrap"] | None = "profile",
    chunk: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> Study:
    """Draw datasets from known parameters, fit each, and summarise the estimates.

    Args:
        model: what to draw from: a family, its name, a `Model` with `sample=` or a NumPyro program.
        params: a value for each of its parameters, and for a binomial's `trials`.
        n: the size of a dataset, or a list of sizes.
        replicates: how many datasets of each size.
        seed: an integer or a NumPy generator; None draws afresh.
        data: for a NumPyro program, the arguments that are not drawn, such as covariates.
        fit: another model to fit.
        truth: what the other model's estimates are to be measured against.
        observe: `observe(values, rng)` turns a stack of datasets into what is seen of them, such
            as a `Censored` or a `Binned`.
        truncate: `(low, high)`, two numbers: only values in this window are drawn.
        level: of the intervals whose coverage is counted.
        method: how they are found. None finds none, which is faster.
        chunk: how many datasets to fit at once. It does not affect the draws.
        mesh: a `jax.sharding.Mesh`, over whose devices the fits and their intervals are spread.
        options: keywords of `fit_many`, which all datasets share.
    """
    count = check_count(replicates, "replicates")
    sizes = [check_count(size, "n") for size in np.ravel(n).tolist() or [n]]
    source = read_model(model)
    if isinstance(source, Model):
        source = source.template(sizes[0], data)[0]
    elif data is not None:
        raise TypeError("data= is for the covariates of a NumPyro program.")
    known = Fit.at(source, _read_params(source, params))
    draws = _Draws(known, truncate, observe, data)
    fitted = source if fit is None else read_model(fit)
    if isinstance(fitted, Model) and not fitted.params:
        fitted = fitted.for_data(first_dataset(draws.random(sizes[0])(np.random.default_rng(0), 1)))
    chunk = None if chunk is None else check_count(chunk, "chunk")
    intervals.check_level(level)
    require_known(method or "profile", METHODS, "method")
    check_memory(
        count * len(sizes), Layout.of(fitted, {}).size, max(sizes) * min(chunk or 1, count)
    )

    given = {k: known.params[k] for k in fitted.given if k in known.params}
    fixed = given | dict(options.get("fixed") or {})
    options |= {"fixed": fixed, "truncate": truncate}
    layout = Layout.of(fitted, fixed)
    theta = _targets(layout, known.params if fitted == source else {}, truth or {})
    is_right = fitted == source and all(np.all(known.params.get(k) == fixed[k]) for k in fixed)
    is_kept = observe is None and np.ndim(n) == 0 and count * sizes[0] <= MOST_KEPT_VALUES

    def work(stack: Any) -> tuple[Fit, np.ndarray]:
        fits = fit_many(fitted, stack, **options)
        covered = _covered(fits, theta, level, method)
        return (fits if is_kept else replace(fits, _task=None)), covered

    def study(size: int) -> tuple[Fit, np.ndarray, np.ndarray]:
        own = np.random.SeedSequence(entropy, spawn_key=(size,))
        fits, covered = streamed(draws.random(size), work, count, size, own, f"n = {size:,}", chunk)
        if not (is_right and layout.size):
            return fits, covered, theta * np.nan
        return fits, covered, _bound(fitted, draws.typical(size), fixed, truncate, theta)

    entropy = seeded(seed).entropy
    with spread_over(mesh):
        found = list(map(study, sizes))
    if np.ndim(n):
        found = [jax.tree.map(lambda *arrays: np.stack(arrays), *found)]
    fits, covered, bound = found[0]
    return Study(
        fits._locked(),
        np.reshape(sizes, np.shape(n))[()],
        source.name,
        level,
        theta,
        covered,
        bound,
    )


def _targets(layout: Layout, known: Mapping[str, Any], truth: Mapping[str, Any]) -> np.ndarray:
    """What each estimate is measured against; NaN where that is not known."""
    for name in truth:
        require_known(name, layout.free, "parameter in truth")
    values = {**known, **truth}
    parts = (
        np.broadcast_to(values.get(k, np.nan), c.shape).ravel() for k, c in layout.free.items()
    )
    return np.hstack([np.zeros(0), *parts])


def _read_params(model: Family | Model, params: Mapping[str, Any]) -> dict[str, Any]:
    names = [*model.params, *model.given]
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map each of {', '.join(names)} to its value.")
    for name in params:
        require_known(name, names, "parameter")
    values = {}
    for name in names:
        if name not in params:
            raise ValueError(f"params needs a value for {name}.")
        values[name], shape = np.array(as_array(params[name], name)), shape_of(model, name)
        if values[name].shape not in [(), shape] or np.isnan(values[name]).any():
            raise ValueError(f"params[{name!r}] must be a number, or numbers of shape {shape}.")
        values[name] = values[name] + np.zeros(shape)
        for broken, advice in (
            model.params[name].rules(values[name]) if name in model.params else ()
        ):
            if broken.any():
                raise ValueError(f"params[{name!r}] {advice}.")
    enforce(fixed_rules(model, values), values)
    if isinstance(model, Mixture):  # in the order that its fits report
        places: Any = [values[name] for name in LOCATIONS if name in values] or [
            [
                Fit.at(
                    model.family, {k: v[i] if v.ndim else v for k, v in values.items()}
                ).quantile(0.5)
                for i in range(model.k)
            ]
        ]
        values |= {
            name: values[name][np.argsort(places[0], kind="stable")] for name in model.params
        }
    return {name: np.asarray(value) for name, value in values.items()}


class _Draws:
    """Stacks of datasets, as they are observed."""

    def __init__(self, known: Fit, truncate: Any, observe: Any, data: Any) -> None:
        self.data = data
        low, high = truncate or (None, None)
        self.low, self.high = (
            -np.inf if low is None else float(low),
            np.inf if high is None else float(high),
        )
        if not self.low < self.high:
            raise ValueError("truncate must be (low, high), with low < high.")
        self.known, self.observe = known, observe or (lambda values, rng: values)
        self.window = (
            None if low is None and high is None else (np.array(self.low), np.array(self.high))
        )

    def random(self, n: int) -> Callable[[np.random.Generator, int], Any]:
        def draw(rng: np.random.Generator, count: int) -> Any:
            known = self.known
            if isinstance(known.model, Model):
                values = drawing.custom_datasets(
                    known.model, stacked(known.params, count), rng, n, self.data
                )
            else:
                values = windows.values(known, (count, n), rng, self.window, {})
            return self.observe(values, rng)

        return draw

    def typical(self, n: int) -> Any:
        """Datasets to average over. A family's are its evenly spaced quantiles, dealt at random."""
        rng, count = np.random.default_rng(0), max(INFORMATION_VALUES // n, 1)
        if isinstance(self.known.model, Model) or self.window is not None:
            return self.random(n)(rng, count)
        shares = (rng.permutation(count * n).reshape(count, n) + 0.5) / (count * n)
        return self.observe(self.known.quantile(shares), rng)


def _covered(fits: Fit, theta: np.ndarray, level: float, method: Any) -> np.ndarray:
    covered = np.full(fits._solution.theta.shape, np.nan, np.float32)
    if method is None or np.isnan(theta).all():
        return covered
    found = fits.confint(level, method).values()
    low, high = (np.hstack([ends[i].reshape(len(fits), -1) for ends in found]) for i in (0, 1))
    target = quantities.parameters(fits)
    theta = target._replace(estimate=theta).around(target.estimate)
    return np.where(np.isnan(theta), covered, (low <= theta) & (theta <= high))


def _bound(model: Any, data: Any, fixed: Any, truncate: Any, theta: np.ndarray) -> Any:
    """The square roots of the diagonal of the inverse Fisher information, from typical data."""
    request = read_request(
        model,
        None,
        fixed,
        None,
        truncate,
        None,
        None,
        None,
        1.0,
        False,
        "drop" if isinstance(model, Family) else "raise",
    )
    task = read_batch(request, data)
    assert isinstance(task, Task)
    plan = request.plan._replace(job=information)
    found = run_stacked(plan, task._replace(query=stacked(theta, task.datasets)))[0]
    with np.errstate(all="ignore"):
        mean = found.mean(axis=0)
        scale = np.sqrt(mean.diagonal())
        mean = mean / scale / scale[:, None]
        if not np.isfinite(mean).all() or np.linalg.eigvalsh(mean)[0] < 1e-12:
            return theta * np.nan
    layout = Layout.of(model, fixed)
    with arithmetic():
        raw = layout.to_raw(theta)
        slopes = np.asarray(jax.jacfwd(layout.natural)(raw)) / scale
    return np.sqrt(np.vecdot(slopes @ np.linalg.inv(mean), slopes))
