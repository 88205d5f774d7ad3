"""Whether a point is the maximum, and if not, why not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.constraints import spacing
from jaxmle.engine.chart import View
from jaxmle.engine.linalg import diagonal_of, largest, product, select, some, total
from jaxmle.engine.problem import Problem
from jaxmle.special.branching import in_any_dataset
from jaxmle.status import Status

DEFAULT_TOL = 1e-7


class Verdict(NamedTuple):
    status: Array
    theta: Array
    """The point, with each parameter that ran to a limit set on it."""
    heading: Array
    """-1 or 1 for each parameter that the status is about, by the way it runs; otherwise 0."""


def has_arrived(problem: Problem, view: View, tol: Array) -> Array:
    """Is there nothing left to gain within `tol` standard errors?"""
    if problem.smoothed is not None:
        return is_bracketed(problem, view.theta, tol)
    # A loose tolerance cannot tell a maximum at a limit from one near it.
    running = towards_limit(problem, view) != 0
    tol = jnp.where(some(running), jnp.minimum(tol, DEFAULT_TOL), tol)
    if not problem.regular:  # any closer to the limit, the slope of a plain formula is rounding
        spent = running & (view.slope**2 < 1e-13 * view.curvature)
        if problem.true_units:  # a step of just one e-fold shows that nothing will turn it back
            is_steady = jnp.abs(jnp.abs(view.step) - 1) < 0.01
            spent |= running & is_steady & (problem.size * view.slope**2 < 1e-8 * view.curvature)
        view = view._replace(slope=jnp.where(spent, 0.0, view.slope))
    # What rounding leaves in one parameter shows, squared, in the slopes of the others.
    tol += jnp.sqrt(problem.size) * jnp.minimum(view.blur, 1.0)
    convex = ~some(view.curvature < 0)
    return view.finite & view.sharp & convex & (view.distance(problem.size) <= tol)


def judge(problem: Problem, view: View, best: Array, arrived: Array, tol: Array) -> Verdict:
    """The verdict on the point where the loop ended, having met its least loss at `best`."""
    if problem.smoothed is not None or not problem.true_units:
        return _diagnose(problem, view, best, arrived, tol)
    # Most batches hold only ordinary maxima, and skip the diagnosis.
    odd = ~arrived | some((towards_limit(problem, view) != 0) | view.flat) | (view.blur > 1)
    if not problem.regular:
        odd |= _is_vague(problem, view)
    ordinary = Verdict(jnp.array(Status.CONVERGED, int), view.theta, jnp.zeros_like(view.flat, int))

    def diagnosed() -> Verdict:
        return select(odd, _diagnose(problem, view, best, arrived, tol), ordinary)

    return lax.cond(in_any_dataset(odd), diagnosed, lambda: ordinary)


def _is_vague(problem: Problem, view: View) -> Array:
    """Is the curvature so slight that a ridge, or a slope that levels off, could have made it?

    Theirs is about as large as the slope that is left.
    """
    least = 1e-6 + 1e3 * problem.size * view.distance(jnp.ones(()), raw=True)
    return some(~(squared_errors(problem, view) * jnp.minimum(least, 1) < 1))


def squared_errors(problem: Problem, view: View) -> Array:
    """The variance of each estimate, in units of a large move."""
    return diagonal_of(covariance(problem, view)) / (problem.size * problem.unit(view.theta) ** 2)


def _diagnose(problem: Problem, view: View, best: Array, arrived: Array, tol: Array) -> Verdict:
    """Look for each kind of trouble. Later findings overrule earlier ones."""
    limits, theta = problem.limits, view.theta
    if problem.smoothed is None:
        to_limit = towards_limit(problem, view)
    else:
        room = margin(problem, theta, tol)
        to_limit = jnp.sign(limits.side(theta - room) + limits.side(theta + room))
        # Where the unit shrinks with the room that is left, no margin reaches the limit.
        has_run = limits.slope(theta) < 1e-10 * limits.slope(problem.start)
        to_limit = jnp.where(has_run, jnp.sign(theta - problem.start).astype(int), to_limit)
    at_limit = jnp.where(to_limit < 0, limits.low, jnp.where(to_limit > 0, limits.high, theta))

    findings = [(Status.BOUNDARY, arrived * to_limit)]
    if problem.smoothed is None:
        flat = view.flat & (to_limit == 0)
        findings.append((Status.NOT_IDENTIFIED, arrived * _involved(view, flat * 1)))
        if not problem.regular:
            findings += [(kind, arrived * found) for kind, found in _probe(problem, view, to_limit)]
        findings.append((Status.NO_MAXIMUM, _collapsed(problem, view, best, arrived)))
    # A family starts on a limit only when the data put the answer there.
    degenerate = ~jnp.isfinite(view.loss) * limits.side(problem.start)
    findings.append((Status.NO_MAXIMUM, degenerate))

    status = jnp.where(arrived, Status.CONVERGED, Status.NOT_CONVERGED)
    heading = jnp.zeros(len(theta), int)
    for kind, found in findings:
        status = jnp.where(some(found != 0), kind, status)
        heading = jnp.where(some(found != 0), found, heading)
    theta = jnp.where(status == Status.BOUNDARY, at_limit, theta)
    return Verdict(status, jnp.where(some(degenerate != 0), problem.start, theta), heading)


def covariance(problem: Problem, view: View) -> Array:
    """The inverse Hessian of the loss, in the natural parameters."""
    root = problem.limits.slope(view.theta)[:, None] * view.basis / jnp.sqrt(view.curvature)
    return product(root, root.T)


def towards_limit(problem: Problem, view: View) -> Array:
    """Which limit each parameter is on, or running to.

    Newton's step shrinks to nothing at an interior maximum. On the way to a limit it stays a
    steady fraction of an e-fold, however little is left to gain.
    """
    running = problem.limits.bounded & (jnp.abs(view.step) > 0.1)
    side = problem.limits.side(view.theta)
    return jnp.where(side != 0, side, running * jnp.sign(view.step).astype(int))


def margin(problem: Problem, theta: Array, tol: Array) -> Array:
    """`tol` standard errors, for a loss whose Hessian cannot give them; or what float64 allows."""
    unit = problem.unit(theta)
    # A location that rounding blurs blurs the other parameters too.
    blur = jnp.minimum(4 * largest(spacing(theta) / unit), 1e-6)
    return jnp.maximum(unit * jnp.maximum(tol / jnp.sqrt(problem.size), blur), 4 * spacing(theta))


def is_bracketed(problem: Problem, theta: Array, tol: Array) -> Array:
    """At a kink the slope never vanishes: it must point back from `tol` away, on every side."""

    def falls_away(move: Array) -> Array:
        loss, slope = jax.jvp(problem.loss, [theta + move], [jnp.sign(move) * problem.unit(theta)])
        outside = some((move != 0) & (problem.limits.side(theta + move) != 0)) | ~(loss < jnp.inf)
        return ~(outside | (slope > -1e-13))  # a level stretch, to within rounding, is a maximum

    moves = jnp.diag(margin(problem, theta, tol))
    falls = some(jax.vmap(falls_away)(jnp.concatenate([moves, -moves])))
    return ~falls & jnp.isfinite(problem.loss(theta))


def _probe(problem: Problem, view: View, to_limit: Array) -> list[tuple[Status, Array]]:
    """Check that the loss is the bowl that its Hessian claims, a little way along each axis.

    The gradient also vanishes along a ridge, and on a slope that levels off for ever. A ridge
    departs from the bowl alike on both sides; such a slope is level on one and steep on the other.
    """

    def loss(change: Array) -> Array:
        return problem.loss(problem.limits.move(view.theta, change))

    errors = jnp.maximum(0.01, 5 * view.distance(problem.size))
    length = errors / jnp.sqrt(problem.size * jnp.abs(view.curvature))
    e_folds = largest(jnp.abs(view.basis) * problem.limits.bounded[:, None])
    shallow = length * e_folds > 0.1
    # Rounding in a formula can mimic a very shallow bowl, but not from close by too.
    shares = jnp.array([[1.0], [-1.0], [1e-4]])
    lengths = jnp.abs(shares) * jnp.minimum(length, 0.1 / e_folds)
    lengths = jnp.sign(shares) * jnp.maximum(lengths, 8 * view.resolution)
    # Parameters that run to limits must gain, or at least not lose, by going on.
    further = jnp.where(to_limit != 0, 5 * view.step, 0.0)

    def measure(turn: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        moves = jnp.vstack([lengths[turn][:, None] * view.basis.T, further])
        probe = jax.value_and_grad(loss)
        losses, gradients = lax.map(probe, moves) if problem.in_turn else jax.vmap(probe)(moves)
        return found[0].at[turn].set(jnp.sum(gradients * moves, axis=1)[:-1]), losses[-1]

    turns = 2 + in_any_dataset(some(shallow))
    slopes, onward = lax.fori_loop(0, turns, measure, (jnp.zeros_like(lengths), view.loss))
    bend = (slopes - view.raw_slope * lengths) / (view.curvature * lengths * lengths)
    level, bowl = bend < 0.25, (bend >= 0.25) & (bend <= 4)
    odd = ~(bowl[0] & bowl[1] & (bowl[2] | ~shallow)) & (to_limit == 0) & ~view.flat
    runs = odd * (level[0] * 1 - level[1])
    turns_back = onward > view.loss + 1e-9 / problem.size + 1e-12 * jnp.abs(view.loss)
    return [
        (Status.NOT_IDENTIFIED, turns_back * to_limit),
        (Status.NOT_IDENTIFIED, _involved(view, odd * 1)),
        (Status.NO_MAXIMUM, _involved(view, runs)),
    ]


def _involved(view: View, directions: Array) -> Array:
    """The way each parameter moves, if it takes a real part, along the axes with a direction."""
    stiffness = jnp.sqrt(product((view.inverse**2).T, jnp.abs(view.curvature)))
    parts = view.basis * stiffness[:, None]
    parts = jnp.where(jnp.abs(parts) >= 0.01 * largest(jnp.abs(parts)), jnp.sign(view.basis), 0)
    return total(jnp.where(directions != 0, parts * directions, 0).T).astype(int).clip(-1, 1)


def _collapsed(problem: Problem, view: View, best: Array, arrived: Array) -> Array:
    """The parameters that an unbounded likelihood has driven to the end of float64."""
    limits = problem.limits
    change = jnp.where(
        limits.bounded,
        limits.slope(best) / limits.slope(problem.start),
        (1 + jnp.abs(best)) / (1 + jnp.abs(problem.start)),
    )
    far = ((change > 1e40) | (change < 1e-40)) & (not problem.regular)
    # Or the density is narrower than the spacing of the numbers that locate it.
    spike = arrived & (view.blur > 1)
    narrowed = limits.bounded & ((change > 1e8) | (change < 1e-8))
    found = (~arrived & far) | (spike & (narrowed | ~some(narrowed)))
    return found * jnp.where(best < problem.start, -1, 1)
