"""From a model and a task to the problem that the loop solves."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Limits
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule, are_kept
from jaxmle.engine.linalg import some
from jaxmle.engine.problem import Problem
from jaxmle.engine.task import Layout, Plan, Task, data_rules, option_rules
from jaxmle.errors import DataError, counted, require_known
from jaxmle.families.family import Family
from jaxmle.model import Model, Params


class Posed(NamedTuple):
    """A problem, and what it takes to report on its solution."""

    problem: Problem
    n_obs: Array
    valid: Array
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
    rows, known = Rows(task.sample.data, task.sample.weights), task.known
    layout = Layout.of(family, known)
    own, limits = _limits(layout, {}), _limits(layout, task.bounds)
    edges = None
    if allowed := family.edges(rows.x):
        edges = _limits(layout, {k: (jnp.max(lo), jnp.min(hi)) for k, (lo, hi) in allowed.items()})
        limits = Limits(jnp.maximum(limits.low, edges.low), jnp.minimum(limits.high, edges.high))

    def params(theta: Array) -> Params:
        return layout.unflatten(theta) | known

    def unit(theta: Array) -> Array:
        stated = {name: rows.mean(value) for name, value in family.units(params(theta)).items()}
        return layout.flatten(layout.unflatten(own.slope(theta)) | stated)

    def variances(theta: Array) -> Array | None:
        stated = family.variances(params(theta), rows)
        return None if stated is None else layout.flatten(stated)

    def smoothed(theta: Array, width: Array) -> Array:
        assert family.smoothed_log_prob is not None
        return -rows.mean(family.smoothed_log_prob(params(theta), rows.x, width))

    varying = any(name in family.params for name in task.sample.per_row)
    mean_log_prob = family.row_by_row(rows) if varying else family.reduce(rows, known)

    def loss(theta: Array) -> Array:
        return -mean_log_prob(params(theta))

    start = best = _estimate(family, rows, known, layout, limits, refine=bool(task.bounds))
    if plan.optimizer is not None:
        if task.init:
            start = layout.flatten({**family.estimate(rows, known | task.init), **task.init})
        degenerate = some(own.side(best) != 0)
        if plan.displace:
            degenerate |= ~jnp.isfinite(loss(best))
            start = limits.clip(start)
            start = layout.flatten(
                layout.unflatten(limits.inward(start, unit(start) / 2)) | task.init
            )
        start = jnp.where(degenerate, best, _strictly_inside(limits, start, unit))

    kinked = family.smoothed_log_prob is not None
    n_obs, valid = rows.total, _is_valid(family, task) & (rows.total > 0)
    size = _size(rows.weights, length)
    start = jnp.where(valid, start, jnp.nan)
    problem = Problem(loss, start, limits, unit, size, True, smoothed if kinked else None)
    return Posed(problem, n_obs, valid, edges, variances)


def _pose_custom(model: Model, plan: Plan, task: Task) -> Posed:
    length = observations(model, task)
    weights = task.sample.weights
    layout = Layout.of(model, task.known)
    own, limits = _limits(layout, {}), _limits(layout, task.bounds)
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

    def unit(theta: Array) -> Array:
        return jnp.where(own.bounded, own.slope(theta), jnp.maximum(jnp.abs(theta), 1.0))

    # With nothing to go on: 0, or else one unit in from the limits, or half way between them.
    middle = own.inward(own.clip(jnp.zeros(layout.size)), jnp.ones(layout.size))
    middle = jnp.where(own.side(jnp.zeros(layout.size)) == 0, 0.0, middle)
    suggested = model.init(data) if callable(model.init) else model.init or {}
    for name in suggested:
        require_known(name, model.params, "parameter")
    given = {name: jnp.asarray(value, float) for name, value in suggested.items()} | task.init
    start = _strictly_inside(limits, layout.flatten(layout.unflatten(middle) | given), unit)

    valid = _is_valid(model, task) & (n_obs > 0)
    start = jnp.where(valid, start, jnp.nan)
    return Posed(Problem(loss, start, limits, unit, _size(weights, length), False), n_obs, valid)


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


def _size(weights: Array | None, length: int) -> Array:
    """The sample size, but no less than the number of rows: small weights must not relax `tol`."""
    if weights is None:
        return jnp.array(float(length))
    return jnp.maximum(jnp.sum(weights), jnp.sum(jnp.where(weights > 0, 1.0, 0.0)))


def _limits(layout: Layout, narrower: Mapping[str, tuple[Any, Any]]) -> Limits:
    ranges = {name: (c.low, c.high) for name, c in layout.free.items()} | dict(narrower)
    return Limits(*(layout.flatten({k: ends[i] for k, ends in ranges.items()}) for i in (0, 1)))


def _estimate(
    family: Family, rows: Rows, known: Params, layout: Layout, limits: Limits, refine: bool
) -> Array:
    """The family's estimate. Clipping one parameter moves the best values of the others."""
    theta = limits.clip(layout.flatten(family.estimate(rows, known)))
    for name in list(layout.free) * 2 if refine else []:
        others = {key: value for key, value in layout.unflatten(theta).items() if key != name}
        value = family.estimate(rows, {**known, **others})[name]
        refined = limits.clip(layout.flatten(others | {name: value}))
        theta = jnp.where(jnp.isnan(refined), theta, refined)
    return theta


def _strictly_inside(limits: Limits, theta: Array, unit: Callable[[Array], Array]) -> Array:
    theta = limits.clip(theta)
    return jnp.where(limits.side(theta) == 0, theta, limits.inward(theta, 1e-3 * unit(theta)))
