"""From a model and a task to the problem that the loop solves."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Limits, Simplex
from jaxmle.data.parts import split
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule, are_kept
from jaxmle.data.sample import Sample
from jaxmle.engine.evidence import Evidence, varies
from jaxmle.engine.problem import Problem
from jaxmle.engine.starts import abrupt_start, completed, family_estimates, strictly_inside
from jaxmle.engine.task import Layout, Plan, Task, data_rules, needs_parts, option_rules
from jaxmle.errors import DataError, counted, require_known
from jaxmle.families.family import Family, MeanLogProb
from jaxmle.families.rounded import WIDTH
from jaxmle.model import Model, Params


class Posed(NamedTuple):
    """A problem, and what it takes to report on its solution."""

    problem: Problem
    n_obs: Array
    valid: Array
    evidence: Evidence | None = None
    """For a family."""
    edges: Limits | None = None
    """The limits that the data set. An estimate on one is an ordinary maximum."""
    variances: Callable[[Array], Array | None] = lambda _: None


def pose(plan: Plan, task: Task) -> Posed:
    if not isinstance(plan.model, Family):
        return _pose_custom(plan.model, plan, task)
    read = _read_parts if needs_parts(plan.model, task.sample) else _read_values
    evidence, valid = read(plan.model, task, plan.drop_missing)
    posed = pose_family(plan.model, evidence, task.bounds)
    return posed._replace(valid=valid & (posed.n_obs > 0))


def _read_values(family: Family, task: Task, drop_missing: bool) -> tuple[Evidence, Array]:
    sample = task.sample
    if drop_missing:
        sample = _without(sample, sample.missing_of_family())
    task = task._replace(sample=sample if sample.weights is None else sample.filled())
    return Evidence(Rows(task.sample.data, sample.weights), task.known), _is_valid(family, task)


def _read_parts(family: Family, task: Task, drop_missing: bool) -> tuple[Evidence, Array]:
    parts = task.sample
    if isinstance(parts, Sample):
        parts = split(family.domain(task.known), parts, drop_missing)
    evidence, valid = Evidence.of_parts(family, parts, task.fixed), jnp.array(True)
    assert evidence.parts is not None
    for part in evidence.parts.present:
        rows = part if part is evidence.parts.exact else part._replace(weights=None)
        valid &= _is_valid(family, task._replace(sample=rows)) | jnp.all(part.weights == 0)
    return evidence, valid


def pose_family(family: Family, evidence: Evidence, bounds: Mapping[str, Any]) -> Posed:
    """A family's problem for evidence that is taken to be valid, starting from its estimates."""
    rows, known, parts = evidence
    layout = Layout.of(family, known)
    limits, edges = layout.limits(bounds), None
    if family.edges(1.0):
        least, most = map(family.edges, evidence.innermost())
        edges = layout.limits({name: (least[name][0], most[name][1]) for name in least})
        limits = Limits(jnp.maximum(limits.low, edges.low), jnp.minimum(limits.high, edges.high))

    def params(theta: Array) -> Params:
        return {**layout.unflatten(theta), **known}

    def loss(mean_log_prob: MeanLogProb, theta: Array, **rest: Array) -> Array:
        free = layout.unflatten(theta)
        strays = [c.stray(free[k]) for k, c in layout.free.items() if isinstance(c, Simplex)]
        return sum(strays, -mean_log_prob({**free, **known, **rest}))

    def unit(theta: Array) -> Array:
        stated = family.units(params(theta))
        stated = {k: rows.mean(v) if varies(family, k, v) else v for k, v in stated.items()}
        return layout.flatten(layout.unflatten(_plain_unit(layout, theta)) | stated)

    def variances(theta: Array) -> Array | None:
        stated = family.variances(params(theta), rows) if parts is None else None
        return None if stated is None else layout.flatten(stated)

    def smoothed(theta: Array, width: Array) -> Array:
        assert rounded is not None
        if family.abrupt:  # a width that moved with theta would tilt a level likelihood
            lengths = [*family.units(params(starts[0])).values(), rows.deviation(rows.average())]
            width *= jnp.mean(lengths[0]) / 32
        mean_log_prob = evidence.mean_log_prob(rounded if edges is None else family, rounded)
        return loss(mean_log_prob, theta, **{WIDTH: width})

    # Edges keep the ends of a support beyond every exact value, which then needs no rounding.
    rounded = None if parts is None and family.smoothed_log_prob is None else family.rounded
    starts = jnp.stack(family_estimates(family, rows, known, limits, bounds))
    problem = Problem(
        loss=functools.partial(loss, evidence.mean_log_prob(family)),
        start=starts,
        limits=limits,
        unit=unit,
        size=evidence.size,
        regular=family.regular and parts is None,
        true_units=family.regular,
        smoothed=None if rounded is None else smoothed,
    )
    if parts is not None and family.abrupt and layout.size:
        adjusted = functools.partial(abrupt_start, family, evidence, problem)
        problem = problem._replace(start=jax.vmap(adjusted)(starts))
    return Posed(problem, rows.total, jnp.array(True), evidence, edges, variances)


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
        missing = task.sample.missing(length)
        task = task._replace(sample=_without(task.sample, missing).filled(~missing))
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
    size = Rows(jnp.zeros(length), weights).size
    return Posed(Problem(loss, start[None], limits, unit, size, False), n_obs, valid)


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


def _without(sample: Sample, dropped: Array) -> Sample:
    weights = 1.0 if sample.weights is None else sample.weights
    return sample._replace(weights=jnp.where(dropped, 0.0, weights))


def _is_valid(model: Family | Model, task: Task) -> Array:
    options = [Rule(broken, "", advice) for broken, advice in option_rules(model, task)]
    return are_kept([*data_rules(model, task), *options])


def _plain_unit(layout: Layout, theta: Array) -> Array:
    own = layout.limits()
    return jnp.where(own.bounded, own.slope(theta), jnp.maximum(jnp.abs(theta), 1.0))
