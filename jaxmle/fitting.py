"""The entry points: check the input, call the engine, wrap the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from jaxmle import minibatch
from jaxmle.batching import first_dataset, read_batch
from jaxmle.data.arrays import as_mapped_leaf
from jaxmle.data.frames import require_one_order
from jaxmle.devices import spread_over
from jaxmle.engine.layout import Layout
from jaxmle.engine.padding import SMALL_JOB_VALUES
from jaxmle.engine.run import run_each, run_one, run_stacked, run_values
from jaxmle.engine.task import Plan, Task, needs_parts
from jaxmle.engine.traced import run_traced
from jaxmle.engine.verdict import DEFAULT_TOL
from jaxmle.errors import DataError, FitError, check_count
from jaxmle.families import Family
from jaxmle.labels import aligned, named_datasets
from jaxmle.model import Model
from jaxmle.precision import is_transformed
from jaxmle.request import (
    Request,
    check_options,
    checked,
    make_task,
    model_for,
    read_data,
    read_model,
    read_request,
)
from jaxmle.result import Fit
from jaxmle.status import Status


def fit(
    model: str | Family | Model,
    data: Any,
    *,
    weights: Any = None,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    truncate: tuple[Any, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    tol: float = DEFAULT_TOL,
    trace: bool = False,
    missing: Literal["raise", "drop"] = "raise",
    batch_size: int | None = None,
    throw: bool = True,
    mesh: Mesh | None = None,
) -> Fit:
    """Find the maximum likelihood estimates for one dataset.

    A closed form is used where one holds, unless `optimizer`, `init` or `trace` is given.
    Under `jax.jit` or `jax.vmap`, bad data and failed fits give a status and NaN estimates.

    Args:
        model: a family, its name, or a `Model`.
        data: the values, a `Censored` or a `Binned`; for a `Model`, a pytree or a data frame.
        weights: a non-negative frequency for each observation.
        fixed: `{name: value}`, a scalar or one value per observation.
        bounds: `{name: (low, high)}`, within the parameter's own range; None is open.
        truncate: `(low, high)`: only values with low < X <= high could be seen. Each end is a
            scalar or one value per observation; None is open.
        init: starting values for some or all parameters.
        optimizer: any optax transformation; by default `newton()`.
        max_steps: by default 1,000, or 10,000 when an optimizer is given.
        tol: the distance left to the maximum at which to stop, in standard errors.
        trace: record each step in `fit.trace`.
        missing: "drop" leaves out rows with NaN, None, NA or a masked value.
        batch_size: first take `max_steps` steps of the optimizer, by default 1,000 of Adam, each
            on this many random rows. The fit is then finished on all of them.
        throw: False returns a failed fit, at its last step, instead of raising.
        mesh: a `jax.sharding.Mesh`, over whose devices the rows are spread.

    Raises:
        DataError: the data cannot be used.
        FitError: no maximum was found; the failed fit is its `fit`.

    >>> fit("binomial", [60], fixed={"trials": 100}).params["p"]
    np.float64(0.6)
    """
    transformed = is_transformed()
    if batch_size is not None:
        if mesh is not None:
            raise TypeError("mesh= does not work with batch_size.")
        batch_size = check_count(batch_size, "batch_size")
        optimizer, max_steps = minibatch.settings(optimizer, max_steps, missing)
    model = model_for(model, data)
    request = read_request(
        model, weights, fixed, bounds, truncate, init, optimizer, max_steps, tol, trace, missing
    )
    plan, options = request.plan, request.options
    require_one_order(data, weights, options.fixed, options.window)
    read = as_mapped_leaf if batch_size is not None and isinstance(model, Model) else None
    task = make_task(request, read_data(model, data, read, plan.drop_missing), options)
    check_options(model, task)
    with spread_over(mesh):
        if transformed:
            return Fit.of(plan, task, run_traced(plan, task, batched=False))
        if batch_size is None:
            result = _fit_one(plan, task)
        else:
            result = Fit.of(plan, task.map_datasets(_kept), minibatch.run(plan, task, batch_size))
    if result.status == Status.INVALID_DATA:
        raise DataError(result.message)
    if throw and not result.converged:
        raise FitError(f"{result.status}: {result.message}", result)
    return result


def _fit_one(plan: Plan, task: Task) -> Fit:
    sample, is_custom = task.sample, isinstance(plan.model, Model)
    loses_rows = plan.drop_missing or sample.weights is not None
    if not (is_custom or loses_rows or needs_parts(plan.model, sample)):
        solution, copy = run_values(plan, task, lambda: checked(plan, task))
        return Fit.of(
            plan, task._replace(sample=None).map_datasets(_kept)._replace(sample=copy), solution
        )
    # The engine checks the data too, and faster. Checking here spares a typo the compilation.
    if is_custom or plan.drop_missing or sample.length <= SMALL_JOB_VALUES:
        solution = run_one(plan._replace(drop_missing=False), checked(plan, task), True)
    else:
        solution = run_one(plan, task)
    return Fit.of(plan, task.map_datasets(_kept), solution)


def _kept(array: Any) -> np.ndarray:
    """A copy that the caller cannot change, but for a mapped file, which may not fit in memory."""
    return array if isinstance(array, np.memmap) else np.array(array)


def fit_many(
    model: str | Family | Model,
    datasets: Any,
    *,
    weights: Any = None,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    truncate: tuple[Any, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    tol: float = DEFAULT_TOL,
    trace: bool = False,
    missing: Literal["raise", "drop"] = "raise",
    mesh: Mesh | None = None,
) -> Fit:
    """Fit each of many datasets. Every field of the result has a leading axis of datasets.

    `datasets` has a dataset in each row, or is a list of datasets of any lengths. It may be a
    mapping of named datasets or a pandas `groupby`, whose labels the result keeps. The keywords
    are those of `fit`; each value is shared, or has a first axis of datasets, or their labels. A
    dataset that is bad or has no maximum gets its status and NaN estimates, and never raises.
    A `mesh` spreads the datasets over its devices.

    >>> fits = fit_many("exponential", [[1, 3], [1, 2, 9], [-1]])
    >>> fits.params["rate"], fits.converged
    (array([0.5 , 0.25,  nan]), array([ True,  True, False]))
    """
    model = read_model(model)
    named = named_datasets(model, datasets)
    datasets = datasets if named is None else list(named.values())
    if not model.params:
        model = model_for(model, first_dataset(datasets))
    request = read_request(
        model, weights, fixed, bounds, truncate, init, optimizer, max_steps, tol, trace, missing
    )
    with spread_over(mesh):
        if named is None:
            return _fit_batch(request, datasets)
        fits = _fit_batch(request._replace(options=aligned(request.options, named)), datasets)
    return replace(fits, labels=tuple(named))


def _fit_batch(request: Request, datasets: Any) -> Fit:
    transformed = is_transformed()
    plan, tasks = request.plan, read_batch(request, datasets)
    if isinstance(tasks, Task):
        if transformed:
            return Fit.of(plan, tasks, run_traced(plan, tasks, batched=True))
        solution, copy = run_stacked(plan, tasks)
        return Fit.of(plan, copy, solution.without_failures())

    layout = Layout.of(plan.model, request.options.fixed)
    if transformed:
        return _fit_each_traced(plan, layout, tasks)
    tasks = [task if isinstance(task, str) else task.map_datasets(np.array) for task in tasks]
    solution = run_each(plan, tasks, layout.size).without_failures()
    return Fit.of_each(plan, layout, tasks, solution)


def refit(fits: Fit) -> Fit:
    """The same datasets fitted by the default method, with NaN estimates where that fails."""
    plan = Plan.default(fits.model, fits.model.params.keys() - fits._free, fits._drop_missing)
    if fits._separate is not None:
        tasks = [
            task if isinstance(task, str) else task.by_default(plan)
            for task in fits._separate.tasks
        ]
        solution = run_each(plan, tasks, fits._layout.size)
    elif fits.shape and fits._task is not None:
        rank = len(fits.shape)
        stack = fits._task.map_datasets(lambda array: array.reshape(-1, *array.shape[rank:]))
        solution = run_stacked(plan, stack.by_default(plan))[0]
        solution = jax.tree.map(lambda a: a.reshape(fits.shape + a.shape[1:]), solution)
    else:
        solution = run_one(plan._replace(drop_missing=False), fits._checked_task().by_default(plan))
    return replace(fits, _solution=solution.without_failures())


def _fit_each_traced(plan: Plan, layout: Layout, tasks: list[Task | str]) -> Fit:
    """Traced datasets cannot be padded on the host, so each is solved by itself."""
    solutions = []
    for task in tasks:
        if isinstance(task, str):
            raise DataError(task)
        solutions.append(run_traced(plan, task, batched=False))
    solution = jax.tree.map(lambda *arrays: jnp.stack(arrays), *solutions)
    return Fit.of_each(plan, layout, tasks, solution)
