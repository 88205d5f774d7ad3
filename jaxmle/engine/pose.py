"""From a model and a task to the problem that the loop solves."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Limits
from jaxmle.data.parts import split
from jaxmle.data.rows import Rows
from jaxmle.data.sample import Sample
from jaxmle.engine.custom import pose_custom
from jaxmle.engine.evidence import Evidence, varies
from jaxmle.engine.layout import Layout
from jaxmle.engine.problem import Posed, Problem
from jaxmle.engine.starts import abrupt_start, family_estimates
from jaxmle.engine.task import Plan, Task, is_valid, needs_parts
from jaxmle.families.family import Family, MeanLogProb
from jaxmle.families.rounded import WIDTH
from jaxmle.model import Params


def pose(plan: Plan, task: Task) -> Posed:
    if not isinstance(plan.model, Family):
        return pose_custom(plan.model, plan, task)
    read = _read_parts if needs_parts(plan.model, task.sample) else _read_values
    evidence, valid = read(plan.model, task, plan.drop_missing)
    posed = pose_family(plan.model, evidence, task.bounds)
    return posed._replace(valid=valid & (posed.n_obs > 0))


def _read_values(family: Family, task: Task, drop_missing: bool) -> tuple[Evidence, Array]:
    sample = task.sample
    if drop_missing:
        sample = sample.without(sample.missing_of_family())
    if not Rows(sample.data, sample.weights).is_unweighted:  # padding repeats a row already
        sample = sample.filled()
    task = task._replace(sample=sample)
    return Evidence(Rows(sample.data, sample.weights), task.known), is_valid(family, task)


def _read_parts(family: Family, task: Task, drop_missing: bool) -> tuple[Evidence, Array]:
    parts = task.sample
    if isinstance(parts, Sample):
        parts = split(family.domain(task.known), parts, drop_missing)
    evidence, valid = Evidence.of_parts(family, parts, task.fixed), jnp.array(True)
    assert evidence.parts is not None
    for part in evidence.parts.present:
        rows = part if part is evidence.parts.exact else part._replace(weights=None)
        valid &= is_valid(family, task._replace(sample=rows)) | jnp.all(part.weights == 0)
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
        return layout.stray(theta) - mean_log_prob({**params(theta), **rest})

    def unit(theta: Array) -> Array:
        stated = family.units(params(theta))
        stated = {k: rows.mean(v) if varies(family, k, v) else v for k, v in stated.items()}
        return layout.flatten(layout.unflatten(layout.plain_unit(theta)) | stated)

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
