"""A search among many parameters, which forms no Hessian.

The optimiser runs in rounds, with each parameter scaled by its curvature. Between them, conjugate
gradients on Hessian-vector products measure the distance left, and take the last few steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxmle.constraints import spacing
from jaxmle.engine.linalg import select
from jaxmle.engine.loop import Path
from jaxmle.engine.problem import Posed, Problem
from jaxmle.engine.search import Solution, loglik
from jaxmle.engine.task import Plan
from jaxmle.status import Status

ROUND_STEPS, PATIENCE = 100, 10
SCALINGS, PROBES = 8, 3
MOST_PRODUCTS = 2_000
FLAT_CURVATURE = 1e-11

Product = Callable[[Array], Array]


class _State(NamedTuple):
    theta: Array
    loss: Array
    scale: Array
    """An unconstrained change in each parameter, over which the loss bends by about 1."""
    step: Array
    """Newton's, in unconstrained terms."""
    distance: Array
    arrived: Array
    is_stuck: Array
    is_level: Array
    """Whether the gradient vanishes. On a ridge it does, though no step can be solved for."""
    stalls: Array
    steps: Array
    rounds: Array
    path: Any


def search_large(plan: Plan, posed: Posed, tol: Array, max_steps: Any, start: Array) -> Solution:
    problem, n_obs = posed.problem, posed.n_obs
    assert plan.optimizer is not None
    optimizer = optax.with_extra_args_support(plan.optimizer)

    def turn(state: _State) -> _State:
        loss, gradient, product = expansion(problem, state.theta)
        scale = scaled(problem, state.theta, product, state.scale)
        # Far away, the size of the distance is all that matters, and that shows early.
        enough = 16.0**state.rounds / problem.size
        step, is_solved = _solved(lambda v: scale * product(scale * v), -scale * gradient, enough)
        step *= scale
        distance = jnp.sqrt(problem.size * jnp.abs(gradient @ step))
        stepped = problem.limits.move(state.theta, step)
        blur = jnp.linalg.norm(spacing(state.theta) / (scale * problem.limits.slope(state.theta)))
        allowed = tol + jnp.sqrt(problem.size) * jnp.minimum(blur, 1e-6)
        arrived = is_solved & (distance <= allowed)
        # Close by, rounding hides a gain in the loss but not in the distance.
        rounding = jnp.where(distance < 1e-3, 1e-7 / problem.size, 0) + 1e-14 * (1 + jnp.abs(loss))
        has_gained = (loss < state.loss - rounding) | (distance < state.distance / 2)
        stalls = state.stalls + ~has_gained
        is_stuck = ~jnp.isfinite(loss + gradient.sum()) | (state.steps >= max_steps)
        is_stuck |= stalls > 2 * PATIENCE
        state = state._replace(
            loss=loss,
            scale=scale,
            step=step,
            distance=distance,
            arrived=arrived,
            is_stuck=is_stuck,
            is_level=jnp.sqrt(problem.size) * jnp.linalg.norm(scale * gradient) <= allowed,
            stalls=stalls,
            rounds=state.rounds + 1,
            path=_recorded(state.path, state.steps, state.theta, loss, distance),
        )
        gains = (distance**2 < enough * problem.size) & (problem.loss(stepped) <= loss + rounding)
        branches = [
            lambda: state,
            lambda: state._replace(theta=stepped, steps=state.steps + 1),
            lambda: _round(problem, optimizer, state, max_steps),
        ]
        return lax.switch(jnp.where(arrived | is_stuck, 0, jnp.where(gains, 1, 2)), branches)

    column, no, zero = jnp.zeros(plan.path_length), jnp.array(False), jnp.zeros((), int)
    path: Any = Path(column[:, None] + start, column, column) if plan.path_length else None
    far, scale = jnp.array(jnp.inf), first_scale(problem, start)
    first = _State(start, far, scale, start, far, no, no, no, zero, zero, zero, path)
    end = lax.while_loop(lambda state: ~(state.arrived | state.is_stuck), turn, first)
    status, theta, heading = _judged(problem, end)
    rows = jnp.minimum(jnp.arange(plan.path_length), end.steps)
    path = end.path and (
        end.path.theta[rows],
        loglik(end.path.loss[rows], n_obs),
        end.path.distance[rows],
    )
    total = loglik(problem.loss(end.theta), n_obs)
    return Solution(
        theta,
        jnp.zeros((0, 0)),
        total,
        n_obs,
        status,
        heading,
        end.steps,
        jnp.where(jnp.isfinite(end.loss), end.distance, jnp.nan),
        path,
        zero,
        jnp.zeros(0),
    )


def expansion(problem: Problem, theta: Array) -> tuple[Array, Array, Product]:
    """The loss, its gradient and products with its Hessian, in unconstrained terms."""
    first = jax.value_and_grad(lambda change: problem.loss(problem.limits.move(theta, change)))
    (loss, gradient), change = jax.linearize(first, jnp.zeros_like(theta))
    return loss, gradient, lambda vector: change(vector)[1]


def first_scale(problem: Problem, theta: Array) -> Array:
    return problem.unit(theta) / problem.limits.slope(theta)


def scaled(problem: Problem, theta: Array, product: Product, scale: Array) -> Array:
    """Ruiz's equilibration, with the length of each row of the Hessian judged from random signs."""
    signs: Any = np.random.default_rng(0).choice([-1.0, 1.0], (SCALINGS, PROBES, len(theta)))

    def refined(scale: Array, signs: Array) -> tuple[Array, None]:
        lengths = scale * jnp.sqrt(jnp.mean(jax.vmap(product)(scale * signs) ** 2, axis=0))
        scale /= jnp.where((lengths > 0) & (lengths < jnp.inf), jnp.sqrt(lengths), 1.0)
        return jnp.where(problem.limits.bounded, jnp.minimum(scale, 1.0), scale), None

    return lax.scan(refined, scale, signs)[0]


def _solved(product: Product, target: Array, enough: Any) -> tuple[Array, Array]:
    """x with H x = target by conjugate gradients, and whether it was found.

    It stops early where H is not positive, and once x · target, which only grows, passes `enough`.
    """
    goal = 1e-16 * (target @ target)

    def turn(state: Any) -> Any:
        x, residual, direction, count, _ = state
        bent, size = product(direction), residual @ residual
        curvature = direction @ bent
        length = jnp.where(curvature > 0, size / curvature, 0.0)
        residual -= length * bent
        following = residual + residual @ residual / size * direction
        return x + length * direction, residual, following, count + 1, curvature > 0

    def goes_on(state: Any) -> Array:
        x, residual, _, count, is_convex = state
        return (
            is_convex
            & (residual @ residual > goal)
            & (count < MOST_PRODUCTS)
            & (x @ target < enough)
        )

    x, residual, *_ = lax.while_loop(goes_on, turn, (0 * target, target, target, 0, True))
    return x, residual @ residual <= 1e8 * goal


def _round(problem: Problem, optimizer: Any, state: _State, max_steps: Any) -> _State:
    """Some steps of the optimiser, ending at the best point that it met."""

    def theta(position: Array) -> Array:
        return problem.limits.move(state.theta, state.scale * position)

    def loss(position: Array) -> Array:
        value = problem.loss(theta(position))
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def step(carry: Any) -> Any:
        position, memory, (best, lowest), setbacks, steps, path = carry
        value, gradient = jax.value_and_grad(loss)(position)
        path = _recorded(
            path, steps, theta(position), value, jnp.sqrt(problem.size * gradient @ gradient)
        )
        move, memory = optimizer.update(
            gradient, memory, position, value=value, grad=gradient, value_fn=loss
        )
        gains = value < lowest - 1e-13 * jnp.abs(value)
        found = select(gains, (position, value), (best, lowest))
        return position + move, memory, found, jnp.where(gains, 0, setbacks + 1), steps + 1, path

    last = jnp.minimum(state.steps + ROUND_STEPS, max_steps)
    origin = jnp.zeros_like(state.theta)
    first = (
        origin,
        optimizer.init(origin),
        (origin, jnp.array(jnp.inf)),
        jnp.zeros((), int),
        state.steps,
        state.path,
    )
    _, _, (best, _), _, steps, path = lax.while_loop(
        lambda carry: (carry[3] < PATIENCE) & (carry[4] < last), step, first
    )
    return state._replace(theta=theta(best), steps=steps, path=path)


def _recorded(path: Any, row: Array, *values: Array) -> Any:
    return path and Path(
        *(column.at[row].set(new) for column, new in zip(path, values, strict=True))
    )


def _judged(problem: Problem, end: _State) -> tuple[Array, Array, Array]:
    """The status, the estimates and the heading. Later findings overrule earlier ones."""
    limits, (_, gradient, product) = problem.limits, expansion(problem, end.theta)
    running = (end.arrived & limits.bounded & (jnp.abs(end.step) > 0.1)) * jnp.sign(end.step)

    def named(direction: Array) -> Array:
        return (jnp.abs(direction) > 0.05 * jnp.abs(direction).max()) * jnp.sign(direction)

    # If the Hessian is singular, the answer for a random target lies along its flat direction.
    def inner(vector: Array) -> Array:
        return jnp.where(
            running != 0, vector, end.scale * product(end.scale * vector * (running == 0))
        )

    flat = _solved(
        inner, jnp.asarray(np.random.default_rng(1).standard_normal(len(gradient))), 1e20
    )[0]
    is_flat = flat @ inner(flat) < FLAT_CURVATURE * (flat @ flat)

    # A slope that levels off for ever stays level well beyond Newton's step. A bowl turns back.
    onward = jnp.where(running != 0, 0.0, end.step)
    length = 0.01 / jnp.sqrt(problem.size * (onward @ product(onward)))
    slope = jax.grad(lambda t: problem.loss(limits.move(end.theta, t * onward)))(length)
    is_level = problem.size * slope * length < 0.25 * 0.01**2

    status, heading = jnp.where(end.arrived, Status.CONVERGED, Status.NOT_CONVERGED), 0 * running
    for kind, found in [
        (Status.BOUNDARY, running),
        (Status.NOT_IDENTIFIED, is_flat * named(flat)),
        (Status.NO_MAXIMUM, is_level * named(onward / end.scale)),
    ]:
        is_ended = end.arrived | (end.is_level & (kind == Status.NOT_IDENTIFIED))
        holds = is_ended & jnp.any(jnp.abs(found) > 0)
        status, heading = select(holds, (kind, found), (status, heading))
    on_limits = jnp.select([running < 0, running > 0], [limits.low, limits.high], end.theta)
    return status, jnp.where(status == Status.BOUNDARY, on_limits, end.theta), heading.astype(int)
