"""The maximum of a custom likelihood that lies on kinks, where Newton's method stalls.

The ellipsoid method needs only gradients. Each halves an ellipsoid that holds the maximum, and
bounds what is left to gain. The scores' outer product stands in for the Hessian.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.engine.linalg import conjugate_axes, select
from jaxmle.engine.problem import Posed
from jaxmle.engine.search import ON_KINKS, Solution, loglik
from jaxmle.engine.task import NEWTON_STEPS
from jaxmle.special.branching import in_any_dataset
from jaxmle.status import Status

MOST_PARAMETERS, MOST_ROUNDS = 30, 20
RADIUS = 30.0  # standard errors


class _Round(NamedTuple):
    theta: Array
    gain: Array
    """The most that the log likelihood could still rise."""
    travelled: Array
    number: Array


def rescued(posed: Posed, failed: Solution, max_steps: Any) -> Solution:
    """`failed`, unless that is a failure that a kink explains."""
    if posed.scores is None or len(failed.theta) > MOST_PARAMETERS:
        return failed
    is_stuck = (failed.status > Status.BOUNDARY) & jnp.isfinite(failed.loglik) & posed.valid
    is_stuck &= max_steps >= NEWTON_STEPS  # the caller may have asked for a short search
    return lax.cond(
        in_any_dataset(is_stuck), lambda: _searched(posed, failed, is_stuck), lambda: failed
    )


def _searched(posed: Posed, failed: Solution, is_stuck: Array) -> Solution:
    problem, n_obs = posed.problem, posed.n_obs

    def goes_on(last: _Round) -> Array:
        return is_stuck & (last.travelled > 1) & (last.number < MOST_ROUNDS)

    far, zero = jnp.array(jnp.inf), jnp.zeros((), int)
    theta, gain, travelled, _ = lax.while_loop(
        goes_on, lambda last: _round(posed, last), _Round(failed.theta, far, far, zero)
    )
    axes, loss = _axes(posed, theta), problem.loss(theta)
    # A ridge, or a slope that never ends, would not fall away on every side as a peak does.
    around = lax.map(
        lambda move: problem.loss(problem.limits.move(theta, move)), jnp.vstack([axes.T, -axes.T])
    )
    falls = problem.size * (around - loss)
    is_peak = (gain < 1e-6) & (travelled <= 1) & jnp.all((falls > 0.01) & (falls < 20))
    root = problem.limits.slope(theta)[:, None] * axes
    found = failed._replace(
        theta=theta,
        cov=root @ root.T * problem.size / n_obs,
        loglik=loglik(loss, n_obs),
        status=jnp.array(Status.CONVERGED, int),
        heading=0 * failed.heading,
        ending=jnp.array(ON_KINKS, int),
        distance=jnp.sqrt(2 * gain),
    )
    return select(is_stuck & is_peak, found, failed)


def _axes(posed: Posed, theta: Array) -> Array:
    """Columns of unconstrained changes, each one standard error long. NaN if some have no end."""
    assert posed.scores is not None
    slope = posed.problem.limits.slope(theta)
    products = posed.problem.size * slope[:, None] * posed.scores(theta) * slope
    axes = conjugate_axes(products)
    is_finite = jnp.all(axes.curvature > 1e-12 * jnp.diag(products))
    return jnp.where(is_finite, axes.basis / jnp.sqrt(axes.curvature), jnp.nan)


def _round(posed: Posed, last: _Round) -> _Round:
    problem, axes, k = posed.problem, _axes(posed, last.theta), len(last.theta)
    across, along = k / math.sqrt(max(k * k - 1, 1)), k / (k + 1)

    def loss(position: Array) -> Array:
        return problem.size * problem.loss(problem.limits.move(last.theta, axes @ position))

    def cut(state: Any) -> Any:
        centre, shape, _, count = state
        value, gradient = jax.value_and_grad(loss)(centre)
        # Where the likelihood is not defined, cut towards the origin, where it is.
        is_defined = jnp.isfinite(value + gradient.sum())
        normal = shape.T @ jnp.where(is_defined, gradient, centre)
        gain = jnp.linalg.norm(normal)
        normal = normal / jnp.maximum(gain, 1e-300)
        reach = shape @ normal
        shape = across * shape + (along - across) * jnp.outer(reach, normal)
        return centre - reach / (k + 1), shape, jnp.where(is_defined, gain, jnp.inf), count + 1

    def is_wide(state: Any) -> Array:
        return (state[2] > 1e-13) & (state[3] < 70 * k * (k + 1))

    first = jnp.zeros(k), RADIUS * jnp.eye(k), jnp.where(jnp.isnan(axes).any(), 0.0, jnp.inf), 0
    centre, _, gain, _ = lax.while_loop(is_wide, cut, first)
    theta = problem.limits.move(last.theta, axes @ centre)
    return _Round(theta, gain, jnp.linalg.norm(centre), last.number + 1)
