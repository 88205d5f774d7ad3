"""From a model and a task to the problem that the loop solves."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Limits
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule, are_kept
from jaxmle.engine.problem import Problem
from jaxmle.engine.starts import completed, family_estimates, family_starts, strictly_inside
from jaxmle.engine.task import Layout, Plan, Task, data_rules, option_rules
from jaxmle.errors import DataError, counted, require_known
from jaxmle.families.family import Family
from jaxmle.model import Model, Params


class Posed(NamedTuple):
    """A problem, and what it takes to report on its solution."""

    problem: Problem
    n_obs: Array
    valid: Array
    task: Any
    """With a row that counts in the place of each that does not."""
    edges: Limits | None = None
    """The limits that the data set. An estimate on one is an ordinary maximum."""
    variances: Callable[[Array], Array | None] = lambda _: None


def pose(plan: Plan, task: Task) -> Posed:
    if isinstance(plan.model, Family):
        return _pose_family(plan.model, plan, task)
    return _pose_custom(plan.model, plan, task)


def _pose_family(family: Family, plan: Plan, task: Task) -> Posed:
    length = len(task.sample.data)
    if plan.drop_missing:
        task = _without(task, task.sample.missing(length))
    elif task.sample.weights is not None:
        task = _without(task, jnp.zeros(length, bool))
    rows = Rows(task.sample.data, task.sample.weights)
    posed = pose_rows(family, rows, task.known, task.bounds)
    starts = posed.problem.start
    if plan.optimizer is not None and starts.size:
        starts = family_starts(family, rows, task.known, posed.problem, task.init, plan.displace)
    valid = _is_valid(family, task) & (rows.total > 0)
    problem = posed.problem._replace(start=jnp.where(valid, starts, jnp.nan))
    return posed._replace(problem=problem, valid=valid, task=task)


def pose_rows(family: Family, rows: Rows, known: Params, bounds: Mapping[str, Any]) -> Posed:
    """A family's problem for rows that are taken to be valid, starting from its estimates."""
    layout = Layout.of(family, known)
    limits, edges = layout.limits(bounds), None
    if allowed := family.edges(rows.x):
        edges = layout.limits({k: (jnp.max(lo), jnp.min(hi)) for k, (lo, hi) in allowed.items()})
        limits = Limits(jnp.maximum(limits.low, edges.low), jnp.minimum(limits.high, edges.high))

    def params(theta: Array) -> Params:
        return {**layout.unflatten(theta), **known}

    def unit(theta: Array) -> Array:
        stated = {name: rows.mean(value) for name, value in family.units(params(theta)).items()}
        return layout.flatten(layout.unflatten(_plain_unit(layout, theta)) | stated)

    def variances(theta: Array) -> Array | None:
        stated = family.variances(params(theta), rows)
        return None if stated is None else layout.flatten(stated)

    def smoothed(theta: Array, width: Array) -> Array:
        assert family.smoothed_log_prob is not None
        return -rows.mean(family.smoothed_log_prob(params(theta), rows.x, width))

    varying = any(jnp.ndim(known.get(name, 0)) for name in family.params)
    mean_log_prob = family.row_by_row(rows) if varying else family.reduce(rows, known)
    problem = Problem(
        loss=lambda theta: -mean_log_prob(params(theta)),
        start=jnp.stack(family_estimates(family, rows, known, limits, bounds)),
        limits=limits,
        unit=unit,
        size=rows.size,
        regular=family.regular,
        smoothed=None if family.smoothed_log_prob is None else smoothed,
    )
    return Posed(problem, rows.total, jnp.array(True), None, edges, variances)


def _pose_custom(model: Model, plan: Plan, task: Task) -> Posed:
    length = observations(model, task)
    weights = task.sample.weights
    layout = Layout.of(model, task.known)
    limits = layout.limits(task.bounds)
    if weights is not None and len(weights) != length:
        returned = "one total" if length is None else counted(length, "value")
        raise DataError(
            f"There are {counted(len(weights), 'weight')}, but log_prob gives {returned}."
        )
    if plan.drop_missing and length is not None:
        task = _without(task, task.sample.missing(length), keep_unweighted=True)
    data, weights = task.sample.data, task.sample.weights
    length = length or task.sample.length
    n_obs = jnp.array(float(length)) if weights is None else jnp.sum(weights)

    def loss(theta: Array) -> Array:
        terms = jnp.ravel(model.log_prob(layout.unflatten(theta) | task.known, data))
        if weights is not None:
            terms = jnp.where(weights > 0, weights * terms, 0.0)
        return -jnp.sum(terms, dtype=float) / n_obs

    unit = functools.partial(_plain_unit, layout)
    suggested = model.init(data) if callable(model.init) else model.init or {}
    for name in suggested:
        require_known(name, model.params, "parameter")
    given = {name: jnp.asarray(value, float) for name, value in suggested.items()} | task.init
    start = strictly_inside(limits, completed(layout, given), unit)

    valid = _is_valid(model, task) & (n_obs > 0)
    start = jnp.where(valid, start, jnp.nan)
    size = Rows(jnp.zeros(length), weights).size
    return Posed(Problem(loss, start[None], limits, unit, size, False), n_obs, valid, task)


def observations(model: Model, task: Task) -> int | None:
    """How many log likelihoods a custom model returns; None if it returns one total."""
    free = Layout.of(model, task.known).free
    params = {name: jax.ShapeDtypeStruct(c.shape, float) for name, c in free.items()}
    # A fresh function, because JAX would keep the user's own alive in its cache.
    result = jax.eval_shape(lambda *a: model.log_prob(*a), params | task.known, task.sample.data)
    shape = jnp.shape(result)
    if shape[1:] not in [(), (1,)]:
        raise ValueError(
            f"log_prob must return one value per observation, or one total, not shape {shape}. "
            "Sum over the other axes, or look for a column that was broadcast against a row."
        )
    return shape[0] if shape else None


def _without(task: Task, dropped: Array, keep_unweighted: bool = False) -> Task:
    """Give `dropped` rows zero weight. A row that counts stands in for each that does not."""
    sample, length = task.sample, len(dropped)
    weights = jnp.where(dropped, 0.0, 1.0 if sample.weights is None else sample.weights)
    keep = ~dropped if keep_unweighted else weights != 0
    first = jnp.argmax(keep)
    sample = sample.map_rows(lambda rows: jnp.where(keep, rows.T, rows[first][None].T).T, length)
    return task._replace(sample=sample._replace(weights=weights))


def _is_valid(model: Family | Model, task: Task) -> Array:
    options = [Rule(broken, "", advice) for broken, advice in option_rules(model, task)]
    return are_kept([*data_rules(model, task), *options])


def _plain_unit(layout: Layout, theta: Array) -> Array:
    own = layout.limits()
    return jnp.where(own.bounded, own.slope(theta), jnp.maximum(jnp.abs(theta), 1.0))
