"""The walk along a profile likelihood to one end of an interval.

A spring holds a function of the parameters near a target while the loop minimises the loss.
However far the spring gives, the minimum is a point of the profile, and its pull is the profile's
slope. So no constraint has to be solved, and every search starts where the data allows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.constraints import Limits
from jaxmle.engine import loop, verdict
from jaxmle.engine.linalg import select, some
from jaxmle.engine.newton import newton
from jaxmle.engine.problem import Posed
from jaxmle.special import log_ratio

STIFFNESS = 100.0  # of the spring, beside the curvature that the profile is expected to have
MOST_POINTS, MOST_STEPS = 50, 150
LONGEST_STRIDE, FARTHEST = 8.0, 200.0  # in e-folds


class End(NamedTuple):
    """One end to find."""

    position: Any
    way: Any
    """-1 for the lower end, 1 for the upper."""
    cutoff: Any
    """The deviance there."""
    estimate: Any
    se: Any
    low: Any
    high: Any
    """`low` and `high` are the range of the number."""


class _Axis(NamedTuple):
    """A coordinate for the number that is 0 at `origin`, rises towards the end and is unlimited."""

    limits: Limits
    origin: Array
    scale: Array
    """For a number with no limits: the distance beyond which the coordinate counts e-folds."""
    way: Array

    @property
    def end(self) -> Array:
        return jnp.where(self.way < 0, self.limits.low, self.limits.high)

    def place(self, value: Array) -> Array:
        def e_folds(limit: Array) -> Array:
            finite = jnp.isfinite(limit)
            gaps = (
                jnp.where(finite, jnp.abs(point - limit), 1.0) for point in (value, self.origin)
            )
            return log_ratio(*gaps)

        logit = e_folds(self.limits.low) - e_folds(self.limits.high)
        free = jnp.arcsinh(jnp.where(self.limits.bounded, 0.0, value - self.origin) / self.scale)
        inside = (self.limits.low <= value) & (value <= self.limits.high)
        return jnp.where(inside, self.way * (logit + free), jnp.nan)

    def moved(self, value: Array, place: Array, to: Array) -> Array:
        """The number at `to`, given that it is `value` at `place`."""
        free = self.origin + self.scale * jnp.sinh(self.way * to)
        return jnp.where(
            self.limits.bounded, self.limits.move(value, self.way * (to - place)), free
        )


class _Point(NamedTuple):
    """A point of the profile."""

    theta: Array
    value: Array
    place: Array
    deviance: Array
    slope: Array
    """Of half the deviance, along the axis."""
    is_verified: Array
    is_running: Array
    """Whether some parameter has run to a limit, from where no search would come back."""

    @property
    def root(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.deviance, 0))


class _Goal(NamedTuple):
    axis: _Axis
    centre: Array
    """The place of the estimate, which is infinite if that lies at a limit."""
    width: Array
    """A standard error, along the axis."""
    root: Array
    """Of the cutoff."""
    tolerance: Array


class _Walk(NamedTuple):
    start: Array
    inside: Array
    """The farthest place that is known to be below the cutoff."""
    inside_deviance: Array
    outside: Array
    target: Array
    width: Array
    """The profile's expected standard error, along the axis."""
    points: Array
    found: Array
    is_done: Array


def find_end(
    posed: Posed, value: Callable[[Array], Array], end: End, loglik: Array, starts: Array
) -> Array:
    """Walk to the end from the first start, and from each other that can pass what was found."""
    problem, root = posed.problem, jnp.sqrt(end.cutoff)
    origin, gradient = jax.value_and_grad(value)(problem.start)
    usual = jnp.linalg.norm(gradient * problem.unit(problem.start)) / jnp.sqrt(problem.size)
    se = jnp.where((end.se > 0) & (end.se < jnp.inf), end.se, jnp.where(usual > 0, usual, 1.0))
    axis = _Axis(Limits(end.low, end.high), origin, 8 * se, end.way)
    width = jnp.where(axis.limits.bounded, jnp.minimum(se / axis.limits.slope(origin), 1.0), 1 / 8)
    goal = _Goal(axis, axis.place(end.estimate), width, root, 1e-4 + 1e-14 * jnp.abs(loglik))

    def step(walk: _Walk) -> _Walk:
        point = _held(posed, value, axis, walk, loglik)
        return select(walk.is_done, walk, _judged(goal, walk, point, _aimed(goal, walk, point)))

    def walked(found: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
        (start, is_retry), centre = turn, goal.centre
        first = jnp.where(jnp.isfinite(centre), centre + root * width * (1 + 1 / STIFFNESS), 0.0)
        is_settled = (found == axis.end) | (is_retry & jnp.isnan(found))
        walk = _Walk(
            start=start,
            inside=centre,
            inside_deviance=jnp.zeros(()),
            outside=jnp.array(jnp.inf),
            target=jnp.where(is_retry, axis.place(found), first),
            width=jnp.where(is_retry, width / 8, width),
            points=jnp.zeros((), int),
            found=found,
            is_done=is_settled | ~(centre < jnp.inf),
        )
        again = lax.while_loop(lambda walk: ~walk.is_done, step, walk).found
        return jnp.where(end.way * again < end.way * found, found, again), None

    found = jnp.where(goal.centre == jnp.inf, axis.end, jnp.nan)
    return lax.scan(walked, found, (starts, jnp.arange(len(starts)) > 0))[0]


def _newton_guess(goal: _Goal, point: _Point) -> Array:
    """Where the root of the deviance, which is nearly linear, would reach the goal."""
    guess = point.place + (goal.root - point.root) * point.root / point.slope
    return jnp.where(point.slope > 0, guess, jnp.nan)


def _aimed(goal: _Goal, walk: _Walk, point: _Point) -> _Walk:
    """The walk with this point in its bracket, and aimed at the next."""
    is_inside, guess = point.root < goal.root, _newton_guess(goal, point)
    inside = jnp.where(is_inside, jnp.fmax(point.place, walk.inside), walk.inside)
    outside = jnp.where(is_inside, walk.outside, jnp.fmin(point.place, walk.outside))
    outside = jnp.where(outside > inside, outside, jnp.inf)

    gone = jnp.where(jnp.isfinite(goal.centre), point.place - goal.centre, jnp.abs(point.place) + 1)
    stride = jnp.minimum(2 * jnp.maximum(gone, goal.width), LONGEST_STRIDE)
    least = jnp.where(jnp.isinf(inside), outside - stride, inside)
    most = jnp.where(jnp.isinf(outside), inside + stride, outside)
    halfway = jnp.select(
        [jnp.isinf(inside), jnp.isinf(outside)], [least, most], least / 2 + most / 2
    )
    is_late = walk.points >= 8
    is_good = (least < guess) & (guess < most) & ~(is_late & (walk.points % 3 == 0))
    # A long step may have landed on a worse branch, so from nearer by, it is tried again.
    retest = is_inside & (guess >= outside) & (outside - inside < goal.width)
    target = jnp.select([is_good, retest], [guess, outside], halfway)

    # A point that the spring could not draw back has stuck on a cliff, and tells only its place.
    is_stuck = point.place - walk.target > walk.width
    steepness = jnp.where(is_stuck, 0.0, jnp.abs(point.slope))
    widths = (target - goal.centre) / goal.root, 3 * goal.root / steepness, 1.0
    width = jnp.nanmin(jnp.array([*widths, jnp.where(is_late, 10 * (outside - inside), jnp.inf)]))
    give = jnp.minimum(goal.root / point.root, 2) * point.slope * width**2 / STIFFNESS
    return walk._replace(
        start=jnp.where(is_inside & ~(point.is_running | is_stuck), point.theta, walk.start),
        inside=inside,
        inside_deviance=jnp.where(is_inside, point.deviance, walk.inside_deviance),
        outside=jnp.where(retest, jnp.inf, outside),
        target=target + jnp.where(is_good | retest, jnp.minimum(give, width), 0.0),
        width=width,
        points=walk.points + 1,
    )


def _judged(goal: _Goal, before: _Walk, point: _Point, walk: _Walk) -> _Walk:
    """The walk, with its end if this point settles that."""
    advance, rise = point.place - before.inside, point.deviance - before.inside_deviance
    is_inside, lag = point.root < goal.root, (before.target - point.place) / before.width
    is_level = (advance >= 1) & (jnp.abs(rise) < 1e-4) & (jnp.abs(point.slope) < 1e-4)
    # On the way out of a limit the profile is level too, for a while.
    is_level &= jnp.isfinite(goal.centre) | (point.deviance > 1e-3)
    is_blocked = (advance < 1e-6 * before.width) & (lag > 0.25) & jnp.isinf(before.outside)
    is_far = point.place > jnp.where(is_blocked, FARTHEST / 5, FARTHEST)
    is_retry = (before.points == 0) & ~jnp.isnan(before.found)
    root = jnp.nan_to_num(_newton_guess(goal, point) - point.place).clip(-goal.width, goal.width)
    cases = [
        (is_retry & ~((point.root < goal.root - 1e-3) & (lag < 1)), before.found),
        (
            point.is_verified & (jnp.abs(point.root - goal.root) < goal.tolerance),
            goal.axis.moved(point.value, point.place, point.place + root),
        ),
        (point.is_verified & (walk.outside - walk.inside < 1e-6 * goal.width), point.value),
        (is_inside & (is_level | is_far | (point.deviance < -50)), goal.axis.end),
        (is_inside & is_blocked, point.value),
        (walk.points >= MOST_POINTS, jnp.array(jnp.nan)),
    ]
    flags, ends = zip(*cases, strict=True)
    return walk._replace(found=jnp.select(flags, ends, jnp.nan), is_done=some(jnp.array(flags)))


def _held(posed: Posed, value: Any, axis: _Axis, walk: _Walk, loglik: Array) -> _Point:
    problem, stiffness = posed.problem, STIFFNESS / walk.width**2

    def spring(theta: Array) -> Array:
        return stiffness / 2 * (axis.place(value(theta)) - walk.target) ** 2 / posed.n_obs

    smoothed = problem.smoothed
    held = problem._replace(
        loss=lambda theta: problem.loss(theta) + spring(theta),
        start=walk.start,
        smoothed=smoothed and (lambda theta, width: smoothed(theta, width) + spring(theta)),
    )
    descent = loop.descend(
        held,
        newton(),
        jnp.array(1e-6 if smoothed else 1e-4),
        jnp.where(walk.is_done, 0, MOST_STEPS),
    )
    view = descent.view
    theta = jnp.where(descent.arrived, view.theta, descent.best)
    reached, limits = value(theta), problem.limits
    place = axis.place(reached)
    running = verdict.towards_limit(held, view)
    limit = jnp.where(theta - limits.low < limits.high - theta, limits.low, limits.high)
    is_on_limit = jnp.abs(theta - limit) < 1e-5 * problem.unit(problem.start)
    on_limits = value(jnp.where(is_on_limit, limit, theta))
    return _Point(
        theta=theta,
        value=jnp.where(
            jnp.abs(axis.place(on_limits) - place) < 1e-4 * walk.width, on_limits, reached
        ),
        place=place,
        deviance=2 * (posed.n_obs * problem.loss(theta) + loglik),
        slope=stiffness * (walk.target - place),
        is_verified=descent.arrived | (view.distance(problem.size) < 0.02),
        is_running=(some(running != 0) & descent.arrived),
    )
