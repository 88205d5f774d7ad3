"""How a solution moves with its task, by the implicit function theorem.

At a maximum the score is zero. For it to stay so, the estimates must move by their covariance
times the change in the score. The likelihood is taken row by row here, since a family's sufficient
statistics have derivatives only in its parameters.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from jaxmle.constraints import spacing
from jaxmle.data.parts import split
from jaxmle.data.rows import Rows
from jaxmle.engine import differences
from jaxmle.engine.compiled import SOLVERS_KEPT
from jaxmle.engine.custom import in_natural_terms, observations
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import conjugate_axes
from jaxmle.engine.search import Solution
from jaxmle.engine.task import MOST_FOR_NEWTON, Plan, Task
from jaxmle.families.everywhere import beside_limits
from jaxmle.families.family import Family
from jaxmle.model import Model
from jaxmle.status import Status

COLUMNS_AT_ONCE = 32


def differentiable(plan: Plan, solve: Callable[[Task], Solution], batched: bool) -> Any:
    """`solve`, with derivatives that do not depend on the steps that it took."""
    solved = jax.custom_jvp(lambda task: solve(task))

    @functools.partial(solved.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
        [task], solution = primals, solved(*primals)
        shared = {"tol": None, "max_steps": None}
        leaves = jax.tree.leaves(tangents[0]._replace(**shared))
        changes = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, SymbolicZero)}
        moves = _mover(Plan(plan.model, None, plan.drop_missing), batched)
        still = jax.tree.map(_no_change, solution)
        return solution, still._replace(**moves(task._replace(**shared), solution, changes))

    return solved


@functools.lru_cache(SOLVERS_KEPT)
def _mover(plan: Plan, batched: bool) -> Any:
    moves = functools.partial(_moves, plan)
    return jax.jit(jax.vmap(moves) if batched else moves)


def _no_change(array: Array) -> Any:
    return (
        jnp.zeros_like(array)
        if array.dtype.kind == "f"
        else np.zeros(array.shape, jax.dtypes.float0)
    )


def _moves(
    plan: Plan, task: Task, solution: Solution, changes: dict[int, Array]
) -> dict[str, Array]:
    """The changes in a solution's fields, for changes in the task's leaves at some positions."""
    leaves, structure = jax.tree.flatten(task)
    model, theta, is_found = plan.model, solution.theta, solution.status <= Status.BOUNDARY
    # A failed fit passes nothing back. In a limit or on a custom kink, no formula holds.
    changes = {i: jnp.where(is_found, change, 0.0) for i, change in changes.items()}
    is_unknown = solution.ending > 0
    unknown = jnp.nan * sum(jnp.where(is_unknown, change, 0.0).sum() for change in changes.values())

    def change_in(function: Callable[[Array, Task], Any], of_theta: Array | None = None) -> Any:
        def at(moved: dict[int, Array], point: Array = theta) -> Any:
            return function(
                point,
                jax.tree.unflatten(
                    structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
                ),
            )

        primals, tangents = [{i: leaves[i] for i in changes}, theta], [changes, of_theta]
        count = 1 if of_theta is None else 2
        return jax.jvp(at, primals[:count], tangents[:count])[1]

    layout, total = Layout.of(model, task.known), functools.partial(_loglik, plan)
    is_kinked = isinstance(model, Family) and any(name in layout.free for name in model.kinks)
    is_pinned = (solution.heading != 0) | (_pins(plan, theta, task) == theta)
    pinned = None
    if is_kinked or task.bounds:
        pinned = jnp.where(is_pinned, change_in(lambda _, task: _pins(plan, theta, task)), 0.0)
    inverse = solution.cov
    if is_kinked or inverse.shape[0] < layout.size:
        inverse = covariance(plan, task._replace(query=(theta, is_pinned)))
    score = jnp.where(is_pinned, 0.0, change_in(jax.grad(total), pinned))
    moved = jnp.nan_to_num(inverse) @ score + (0.0 if pinned is None else pinned)

    def stated_covariance(theta: Array, task: Task) -> Array:
        if not is_kinked:
            return covariance(plan, task._replace(query=(theta, is_pinned)))
        assert isinstance(model, Family)
        sample = task.sample
        stated = model.variances(
            layout.unflatten(theta) | task.known, Rows(sample.data, _weights(plan, task))
        )
        return jnp.diag(
            theta * jnp.nan if stated is None or sample.is_partial else layout.flatten(stated)
        )

    found = {"theta": moved, "loglik": change_in(total, pinned)}
    found["n_obs"] = change_in(lambda _, task: jnp.sum(_weights(plan, task)))
    if solution.cov.size and differences.is_forward(
        jax.hessian(lambda t: total(t, task)), layout.size
    ):
        found["cov"] = jnp.where(jnp.isnan(solution.cov), 0.0, change_in(stated_covariance, moved))
    elif solution.cov.size:
        found["cov"] = solution.cov * jnp.nan * moved
    return {
        name: jnp.where(is_found, jnp.where(is_unknown, unknown, change), 0.0)
        for name, change in found.items()
    }


def _pins(plan: Plan, theta: Array, task: Task) -> Array:
    """For an estimate that lies on a bound, a value, or half way between two values: that place."""
    model, layout = plan.model, Layout.of(plan.model, task.known)
    found = jnp.full_like(theta, jnp.nan)
    if isinstance(model, Family) and model.kinks:
        sample, counts = task.sample, _weights(plan, task) > 0
        places = jnp.concatenate(
            [jnp.where(counts, end, jnp.nan) for end in (*sample.ends, *(sample.window or ()))]
        )
        below = jnp.max(jnp.where(places <= theta[:, None], places, -jnp.inf), axis=1)
        above = jnp.min(jnp.where(places >= theta[:, None], places, jnp.inf), axis=1)
        middle = below / 2 + above / 2
        is_there = layout.each(lambda name, _: name in model.kinks) & (
            jnp.abs(middle - theta) <= spacing(theta)
        )
        found = jnp.where(is_there, middle + lax.stop_gradient(theta - middle), found)
    for bound in layout.limits(task.bounds) if task.bounds else ():
        found = jnp.where(bound == theta, bound, found)
    return found


def covariance(plan: Plan, task: Task) -> Array:
    """A job for the inverse Hessian. The query is the estimates, and which of them are held."""
    (theta, is_held), layout = task.query, Layout.of(plan.model, task.known)
    start = layout.to_raw(theta)
    on_limit = layout.raw.limits().side(start) != 0
    is_held = is_held if layout.is_plain else on_limit
    held = jnp.where(on_limit, lax.stop_gradient(start), start)

    def loss(raw: Array) -> Array:
        natural = layout.natural(jnp.where(is_held, held, raw))
        return layout.stray(raw) - _loglik(plan, natural, task)

    change = jax.linearize(jax.grad(loss), start)[1]
    hessian = lax.map(change, jnp.eye(len(start)), batch_size=min(COLUMNS_AT_ONCE, len(start)))
    is_unknown = is_held[:, None] | is_held
    hessian = jnp.where(is_unknown, jnp.eye(len(start)), hessian)
    inverse = _inverse(hessian)
    return in_natural_terms(layout, start, jnp.where(is_unknown, jnp.nan, inverse), is_held * 1)[1]


def _inverse(hessian: Array) -> Array:
    """Never as a batch of LAPACK calls: see `hazards.calls_lapack`."""
    if len(hessian) <= MOST_FOR_NEWTON:
        axes = conjugate_axes(hessian)
        return axes.basis / axes.curvature @ axes.basis.T
    sizes = lax.stop_gradient(jnp.sqrt(jnp.abs(jnp.diag(hessian))))
    scaled = hessian / sizes / sizes[:, None]
    return sequential_vmap(jnp.linalg.inv)(scaled) / sizes / sizes[:, None]


def influence(plan: Plan, task: Task, solution: Solution) -> Array:
    """The derivative of each estimate in the weight of each row, as (estimates, rows)."""
    weights = _weights(plan._replace(drop_missing=False), task)
    task = task._replace(sample=task.sample._replace(weights=weights), tol=None, max_steps=None)
    [place] = [i for i, leaf in enumerate(jax.tree.leaves(task)) if leaf is weights]
    return jax.jacrev(lambda change: _moves(plan, task, solution, {place: change})["theta"])(
        weights
    )


def _weights(plan: Plan, task: Task) -> Array:
    sample, model = task.sample, plan.model
    length = observations(model, task) if isinstance(model, Model) else None
    weights = jnp.ones(length or sample.length) if sample.weights is None else sample.weights
    return jnp.where(sample.missing(len(weights)), 0.0, weights) if plan.drop_missing else weights


def _loglik(plan: Plan, theta: Array, task: Task) -> Array:
    model, sample = plan.model, task.sample
    if sample.weights is None and not plan.drop_missing:
        return jnp.sum(_row_logliks(model, theta, task))
    # A row of zero weight has a derivative too, unless it holds junk, which must reach no formula.
    weights = _weights(plan, task)
    is_usable = (weights > 0) | jnp.isfinite(_row_logliks(model, *lax.stop_gradient((theta, task))))
    logliks = _row_logliks(model, theta, task._replace(sample=sample.filled(is_usable)))
    return jnp.where(is_usable, weights, 0.0) @ logliks


def _row_logliks(model: Family | Model, theta: Array, task: Task) -> Any:
    sample, params = task.sample, Layout.of(model, task.known).unflatten(theta) | task.known
    params = beside_limits(model, params)
    if isinstance(model, Model):
        return jnp.ravel(model.log_prob(params, sample.data))
    if not sample.is_partial:
        return model.log_prob(params, sample.data)
    window = sample.window and tuple(end + jnp.zeros(sample.length) for end in sample.window)
    whole = sample._replace(weights=None, window=window)
    parts = split(model.domain(task.known), whole, False, True)
    exact, spans = (part.filled() for part in parts.present)
    logs = model.log_between({**params, **spans.per_row}, *spans.ends)
    values = model.log_prob({**params, **exact.per_row}, exact.data)
    return sum(
        jnp.where(sign != 0, sign * term, 0).reshape(-1, sample.length).sum(axis=0)
        for sign, term in [(exact.weights, values), (spans.weights, logs)]
    )
