"""The last steps of a fit to parts, where the likelihood has kinks or cliffs at the data.

The search has followed a rounded likelihood to within `tol`. Here its estimates are set on the
kinks that they were nearing, and get standard errors that need no second derivative there.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.engine import linalg, loop, starts, verdict
from jaxmle.engine.evidence import Evidence
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import some
from jaxmle.engine.newton import newton
from jaxmle.engine.problem import Problem
from jaxmle.engine.verdict import Verdict
from jaxmle.families.compound import Compound
from jaxmle.families.family import Family
from jaxmle.status import Status

NEAREST_TRIED, OTHERS_TRIED = 64, 32


def settled(
    family: Family, evidence: Evidence, problem: Problem, found: Verdict, tol: Array
) -> tuple[Verdict, Array]:
    """The verdict, and the inverse Hessian of the loss or what takes its place."""
    assert evidence.parts is not None
    layout, parts = Layout.of(family, evidence.known), evidence.parts
    kinked = starts.kinked(family, layout)
    status, theta, heading = found
    is_cusp = not family.abrupt
    rugged = parts.truncated or isinstance(family, Compound)
    if is_cusp and rugged and kinked.any() and parts.exact is not None:
        theta, is_peak = _best_kink(
            problem, theta, kinked, parts.exact.data, parts.exact.weights, tol
        )
        status = jnp.where((status <= Status.BOUNDARY) & ~is_peak, Status.NOT_CONVERGED, status)

    places = evidence.places()
    on_kink, on_cliff, level = jnp.zeros((3, layout.size), bool)
    for index in np.flatnonzero(kinked):
        theta, *flags = _snapped(problem, theta, int(index), places, tol)
        on_kink, on_cliff, level = (
            known.at[index].set(flag)
            for known, flag in zip((on_kink, on_cliff, level), flags, strict=True)
        )

    loss, slope, hessian = linalg.derivatives(problem.loss, theta, jnp.eye(layout.size))
    status = jnp.where(
        (status <= Status.BOUNDARY) & ~(loss < jnp.inf), Status.NOT_CONVERGED, status
    )
    if is_cusp:
        hessian = _with_expected_bends(family, evidence, theta, hessian, kinked)
    pinned = (heading != 0) | level | (on_kink & (not is_cusp))
    inverse, singular = _inverse(hessian, pinned)
    # Beside a cliff the likelihood falls off as exp(-n slope t), whose deviation is 1 / (n slope).
    spread = jnp.where(on_cliff, 1 / (evidence.rows.total * slope**2), jnp.nan)
    inverse = jnp.where(jnp.diag(pinned), jnp.diag(spread), inverse)
    unknown = pinned & ~on_cliff
    inverse = jnp.where(unknown[:, None] | unknown, jnp.nan, inverse)

    free = (level | (singular & ~pinned)) & (status <= Status.BOUNDARY)
    status = jnp.where(some(free), Status.NOT_IDENTIFIED, status)
    return Verdict(status, theta, jnp.where(some(free), free * 1, heading)), inverse


def _snapped(problem: Problem, theta: Array, index: int, places: Array, tol: Array) -> Any:
    """`theta` with one parameter on its kink, or in the middle of a level stretch beside that.

    Also: is it on a kink, is that a cliff, and does the likelihood stay level far from there?
    """
    value, unit = theta[index], problem.unit(theta)[index]
    margin = 8 * verdict.margin(problem, theta, tol)[index]
    nearest = places[jnp.nanargmin(jnp.abs(places - value))]
    sides = (
        jnp.nanmax(jnp.where(places < nearest, places, jnp.nan)),
        jnp.nanmin(jnp.where(places > nearest, places, jnp.nan)),
    )
    axis = jnp.zeros_like(theta).at[index].set(1.0)
    stride = 3 * unit / problem.limits.slope(theta)[index] * axis
    far = [problem.limits.move(theta, way * stride)[index] for way in (-1, 1)]
    tried = jnp.array([*(nearest / 2 + side / 2 for side in sides), nearest, value])
    tried = jnp.concatenate([tried, jnp.array([nearest - margin, nearest + margin, *far])])

    def at(value: Array) -> tuple[Array, Array]:
        return jax.jvp(problem.loss, [theta.at[index].set(value)], [unit * axis])

    loss, slope = jax.vmap(at)(tried)
    allowed = (problem.limits.low[index] <= tried) & (tried <= problem.limits.high[index])
    no_worse = allowed & (loss <= loss[3] + 1e-13 * (1 + jnp.abs(loss[3])))
    middle = no_worse[:2] & (jnp.abs(slope[:2]) < 1e-13)
    on_kink = (
        allowed[2] & (jnp.abs(nearest - value) <= margin) & jnp.isfinite(loss[2]) & ~some(middle)
    )
    chosen = tried[jnp.argmax(jnp.array([*middle, on_kink, True]))]
    level = some(no_worse[6:] & (jnp.abs(slope[6:]) < 1e-13))
    return theta.at[index].set(chosen), on_kink, on_kink & some(~jnp.isfinite(loss[4:6])), level


def _best_kink(
    problem: Problem, theta: Array, kinked: np.ndarray, x: Array, weights: Array, tol: Array
) -> tuple[Array, Array]:
    """The best point with a kinked parameter on another value, and whether that is a maximum.

    Windows and other components bend the log likelihood upwards between values, so that each of
    them may be a peak of its own.
    """

    def candidates(index: int) -> Array:
        nearness = jnp.where(weights > 0, -jnp.abs(x - theta[index]), -jnp.inf)
        nearest = lax.top_k(nearness, min(NEAREST_TRIED, len(x)))[1]
        others = jnp.linspace(0, jnp.sum(weights > 0) - 1, OTHERS_TRIED).astype(int)
        return x[jnp.concatenate([nearest, others])]

    def attempt(best: tuple[Array, Array], move: tuple[Array, Array]) -> tuple[Any, None]:
        start = problem.limits.clip(best[0].at[move[0]].set(move[1]))
        unit = problem.unit(start)

        def loss(theta: Array) -> Array:
            held = jnp.where(kinked, (theta - start) / unit, 0.0)
            return problem.loss(jnp.where(kinked, start, theta)) + held @ held

        rest = problem._replace(loss=loss, start=start, smoothed=None, ending=None)
        descent = loop.descend(rest, newton(), tol, 30)
        gains = descent.arrived & (descent.view.loss < best[1] - 1e-7 / problem.size)
        reached = jnp.where(kinked, start, descent.view.theta), descent.view.loss
        return linalg.select(gains, reached, best), None

    indices = np.flatnonzero(kinked)
    places = jnp.stack([candidates(int(index)) for index in indices])
    moves = jnp.repeat(indices, places.shape[1]), places.ravel()
    best = lax.scan(attempt, (theta, problem.loss(theta)), moves)[0][0]
    return best, jnp.all(best == theta) | verdict.is_bracketed(problem, best, 10 * tol)


def _with_expected_bends(
    family: Family, evidence: Evidence, theta: Array, hessian: Array, kinked: np.ndarray
) -> Array:
    """The Hessian, with the variance of the score in place of each bend that lies in kinks."""
    assert evidence.parts is not None
    layout, exact = Layout.of(family, evidence.known), evidence.parts.exact

    def squared_scores(part: Any) -> Array:
        scores = jax.jacfwd(
            lambda theta: evidence.log_probs(family, part, layout.unflatten(theta) | evidence.known)
        )(theta)
        return jnp.where(part.weights[:, None] != 0, part.weights[:, None] * scores**2, 0).sum(0)

    # A row's mean score is its window's, so the window's negative weight makes this a variance.
    variance = sum(map(squared_scores, evidence.parts.present)) / evidence.rows.total
    # Intervals round the kinks off, unless they are very narrow.
    smooth = jnp.abs(jnp.log(jnp.diag(hessian) / variance)) < 0.7
    if exact is not None:
        smooth &= ~jnp.any(exact.weights > 0)
    return jnp.where(
        jnp.diag((kinked | (not kinked.any() and not family.kinks)) & ~smooth), variance, hessian
    )


def _inverse(hessian: Array, pinned: Array) -> tuple[Array, Array]:
    """The inverse for the parameters that are not pinned, and whether there is none."""
    hessian = jnp.where(pinned[:, None] | pinned, jnp.eye(len(pinned)), hessian)
    axes = linalg.conjugate_axes(hessian)
    root = axes.basis / jnp.sqrt(axes.curvature)
    return root @ root.T, some(jnp.abs(axes.curvature) <= 1e-7 * jnp.abs(jnp.diag(hessian)))
