"""From a `Model` and a task to a problem, and from its solution back to the model's parameters."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.rows import Rows
from jaxmle.engine import differences, hazards
from jaxmle.engine.layout import Layout
from jaxmle.engine.problem import Posed, Problem
from jaxmle.engine.starts import completed, strictly_inside
from jaxmle.engine.task import Plan, Task, is_valid
from jaxmle.errors import DataError, counted, require_known
from jaxmle.model import Model

RESCALINGS = 10.0 ** np.array([0, 2, -2, 4, -4, 8, -8, 16, -16, 0])


def pose_custom(model: Model, plan: Plan, task: Task) -> Posed:
    length = observations(model, task)
    weights = task.sample.weights
    layout = Layout.of(model, task.known)
    limits, unit = layout.raw.limits(task.bounds), layout.raw.plain_unit
    if weights is not None and len(weights) != length:
        returned = "one total" if length is None else counted(length, "value")
        raise DataError(
            f"There are {counted(len(weights), 'weight')}, but log_prob gives {returned}."
        )
    if plan.drop_missing and length is not None:
        missing = task.sample.missing(length)
        task = task._replace(sample=task.sample.without(missing).filled(~missing))
    data, weights = task.sample.data, task.sample.weights
    if (is_counted := model.counted(data)) is not None:
        weights = is_counted * (1.0 if weights is None else weights)
    counts = Rows(jnp.zeros(length or task.sample.length), weights)

    def rows(theta: Array) -> Array:
        return jnp.ravel(model.log_prob(layout.params(theta) | task.known, data))

    def plain_loss(theta: Array) -> Array:
        terms = rows(theta)
        if weights is not None:
            terms = jnp.where(weights > 0, weights * terms, 0.0)
        return layout.stray(theta) - jnp.sum(terms, dtype=float) / counts.total

    loss: Callable[[Array], Array] = plain_loss
    scores = None
    if layout.size and not differences.has_second_derivative(loss, layout.raw.size):
        loss = differences.with_differenced_hessian(loss, limits, unit)
    elif (
        length is not None
        and model.has_observations
        and differences.is_forward(rows, layout.raw.size)
    ):
        scores = functools.partial(_score_products, rows, counts, layout)
    problem = Problem(
        loss,
        jnp.zeros(0),
        limits,
        unit,
        counts.size,
        False,
        in_turn=hazards.calls_lapack(model, task),
    )
    problem = problem._replace(start=_start(model, task, layout, problem)[None])
    valid = is_valid(model, task) & (counts.total > 0)
    valid &= ~hazards.overruns(model, task, plain_loss, problem.start[0])
    return Posed(problem, counts.total, valid, scores=scores)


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


def _score_products(
    rows: Callable[[Array], Array], counts: Rows, layout: Layout, theta: Array
) -> Array:
    """The mean outer product of the rows' scores, which estimates the Hessian of the loss."""
    scores, weights = (
        jax.jacfwd(rows)(theta),
        jnp.ones(()) if counts.weights is None else counts.weights,
    )
    weighted = jnp.where(weights > 0, jnp.sqrt(weights) * scores.T, 0.0)
    return weighted @ weighted.T / counts.total + jax.hessian(layout.stray)(theta)


def _start(model: Model, task: Task, layout: Layout, problem: Problem) -> Array:
    suggested = model.init(task.sample.data) if callable(model.init) else model.init or {}
    for name in suggested:
        require_known(name, model.params, "parameter")
    given = layout.parted({**suggested, **task.init})
    limits = problem.limits
    start = strictly_inside(
        limits, completed(layout.raw, layout.even_shares() | given), problem.unit
    )

    # A scale of 1 can overflow a formula on data in other units, so some others are tried.
    is_scale = layout.raw.each(
        lambda name, c: name not in given and c.low == 0 and c.high == np.inf
    )
    if not is_scale.any():
        return start

    def rescaled(turn: Array) -> Array:
        theta = jnp.where(is_scale, start * jnp.asarray(RESCALINGS)[turn], start)
        return strictly_inside(limits, theta, problem.unit)

    def overflows(turn: Array) -> Array:
        return ~(jnp.abs(problem.loss(rescaled(turn))) < 1e30) & (turn < len(RESCALINGS) - 1)

    return rescaled(lax.while_loop(overflows, lambda turn: turn + 1, jnp.zeros((), int)))


def in_natural_terms(layout: Layout, theta: Array, cov: Array, heading: Array) -> tuple[Array, ...]:
    """A point in the parts that the engine moved, with its covariance and heading."""
    if layout.is_plain:
        return theta, cov, heading
    slopes = jax.jacfwd(layout.natural)(jnp.where(theta == 0, 1e-100, theta))
    # Each part speaks for the element that it moves most.
    elements = jnp.argmax(jnp.abs(jnp.nan_to_num(slopes)), axis=0)
    heading = jnp.zeros(layout.size, int).at[elements].add(heading).clip(-1, 1)
    if cov.size:
        is_unknown = (heading != 0) | jnp.all(jnp.isnan(cov))
        cov = slopes @ jnp.nan_to_num(cov) @ slopes.T
        cov = jnp.where(is_unknown[:, None] | is_unknown, jnp.nan, cov)
    return layout.natural(theta), cov, heading
