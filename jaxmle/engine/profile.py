"""The ends of profile likelihood intervals, for any scalar function of the parameters.

A spring holds the function near a target while the engine's loop minimises the loss. However far
the spring gives, the minimum is a point of the profile, and its pull is the profile's slope. So no
constraint has to be solved, and every search starts from a point that the data allows.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.constraints import Limits
from jaxmle.engine import loop, verdict
from jaxmle.engine.linalg import select, some
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import Posed, pose
from jaxmle.engine.problem import Problem
from jaxmle.engine.starts import strictly_inside
from jaxmle.engine.task import Layout, Plan, Task
from jaxmle.families.family import Family, Limit
from jaxmle.model import Params
from jaxmle.special import log_ratio

STIFFNESS = 100.0  # of the spring, beside the curvature that the profile is expected to have
MOST_POINTS, MOST_STEPS = 50, 150
LONGEST_STRIDE, FARTHEST = 8.0, 200.0  # in e-folds


@dataclass(frozen=True)
class Quantity:
    """Numbers that depend on the parameters. Equal keys share a compilation."""

    key: Hashable
    function: Callable[[Params, Any, Array], Array] = field(compare=False)
    """From the parameters, further arrays and the position of one of the numbers."""


class End(NamedTuple):
    """One end to find."""

    index: Any
    way: Any
    """-1 for the lower end, 1 for the upper."""
    cutoff: Any
    """The deviance there."""
    estimate: Any
    se: Any
    low: Any
    high: Any
    """`low` and `high` are the range of the number."""


class Query(NamedTuple):
    theta: Any
    loglik: Any
    in_limit: Any
    """Whether the fit is that of a simpler family."""
    arguments: Any
    ends: End


@dataclass(frozen=True)
class Profile:
    """A job that gives each end of a task's `Query`, or NaN where it cannot be verified."""

    quantity: Quantity

    def __call__(self, plan: Plan, task: Task) -> Array:
        query: Query = task.query
        posed, layout = pose(plan, task), Layout.of(plan.model, task.known)
        problem = _regular_part(plan, layout, posed.problem)
        problem = problem._replace(start=_start(layout, problem, query))

        def find(end: End) -> Array:
            def value(theta: Array) -> Array:
                params = {**task.fixed, **layout.params(theta)}
                return self.quantity.function(params, query.arguments, end.index)

            return _find(posed._replace(problem=problem), value, end, query.loglik)

        count = len(query.ends.way)
        return lax.map(find, query.ends, batch_size=count if count <= 6 else math.gcd(count, 8))


def _regular_part(plan: Plan, layout: Layout, problem: Problem) -> Problem:
    """The problem without the regions where its likelihood is unbounded."""
    if not isinstance(plan.model, Family):
        return problem
    low = layout.unflatten(problem.limits.low)
    for ending in plan.model.endings:
        if isinstance(ending, Limit) and ending.last_resort:
            low |= {
                name: jnp.maximum(low[name], ending.at[name])
                for name in ending.at.keys() & low.keys()
            }
    return problem._replace(
        limits=Limits(layout.flatten(low), problem.limits.high),
        # With no endings to stop it, a search must be able to run to a limit by itself.
        regular=problem.regular and not (plan.model.endings or plan.model.abrupt),
    )


def _start(layout: Layout, problem: Problem, query: Query) -> Array:
    """The estimate, or where that lies on a limit, a point inside."""
    first = problem.start[0]
    theta = jnp.where(query.in_limit | ~jnp.isfinite(query.theta), first, query.theta)
    own = layout.limits()
    theta = jnp.where(own.side(theta) == 0, theta, own.inward(theta, 0.5 / problem.size))
    return strictly_inside(problem.limits, theta, problem.unit)


class _Axis(NamedTuple):
    """A coordinate for the number that is 0 at `origin`, rises towards the end, and has no limits."""

    limits: Limits
    origin: Array
    scale: Array
    """For a number with no limits: the distance beyond which the coordinate counts e-folds."""
    way: Array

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


class _Walk(NamedTuple):
    start: Array
    inside: Array
    """The farthest place that is known to be below the cutoff."""
    inside_deviance: Array
    outside: Array
    target: Array
    width: Array
    """The profile's expected standard error, along the axis."""
    count: Array
    found: Array
    is_done: Array


def _find(posed: Posed, value: Callable[[Array], Array], end: End, loglik: Array) -> Array:
    """Newton's method on the root of the deviance, kept within a bracket."""
    problem, root = posed.problem, jnp.sqrt(end.cutoff)
    origin, gradient = jax.value_and_grad(value)(problem.start)
    usual = jnp.linalg.norm(gradient * problem.unit(problem.start)) / jnp.sqrt(problem.size)
    se = jnp.where((end.se > 0) & (end.se < jnp.inf), end.se, jnp.where(usual > 0, usual, 1.0))
    axis = _Axis(Limits(end.low, end.high), origin, 8 * se, end.way)
    centre, open_end = axis.place(end.estimate), jnp.where(end.way < 0, end.low, end.high)
    width = jnp.where(axis.limits.bounded, jnp.minimum(se / axis.limits.slope(origin), 1.0), 1 / 8)

    def step(walk: _Walk) -> _Walk:
        steps = jnp.where(walk.is_done, 0, MOST_STEPS)
        point = _held(posed, value, axis, walk, steps, loglik)
        height = jnp.sqrt(jnp.maximum(point.deviance, 0))
        is_inside = point.deviance < end.cutoff
        inside = jnp.where(is_inside, jnp.maximum(point.place, walk.inside), walk.inside)
        outside = jnp.where(is_inside, walk.outside, jnp.fmin(point.place, walk.outside))
        outside = jnp.where(outside > inside, outside, jnp.inf)  # a better branch has overtaken it
        guess = point.place + (root - height) * height / point.slope

        advance, rise = point.place - walk.inside, point.deviance - walk.inside_deviance
        is_level = (advance >= 1) & (jnp.abs(rise) < 1e-4) & (jnp.abs(point.slope) < 1e-4)
        # On the way out of a limit the profile is level too, for a while.
        is_level &= jnp.isfinite(centre) | (point.deviance > 1e-3)
        is_open = is_level | (point.place > FARTHEST) | (point.deviance < -50)
        is_blocked = (advance < 1e-6 * walk.width) & (walk.target - point.place > walk.width / 4)
        is_root = jnp.abs(height - root) < 1e-4 + 1e-14 * jnp.abs(loglik)
        is_jump = outside - inside < 1e-6 * width
        outcomes = [
            (is_root & point.is_verified, jnp.where(point.slope > 0, guess, point.place)),
            (is_jump & point.is_verified, outside),
        ]
        cases = [
            *((case, axis.moved(point.value, point.place, to)) for case, to in outcomes),
            (is_inside & is_open, open_end),
            (is_inside & is_blocked & jnp.isinf(outside), point.value),
            (walk.count >= MOST_POINTS, jnp.array(jnp.nan)),
        ]
        flags, ends = zip(*cases, strict=True)

        gone = jnp.where(jnp.isfinite(centre), point.place - centre, jnp.abs(point.place) + 1)
        stride = jnp.minimum(2 * jnp.maximum(gone, width), LONGEST_STRIDE)
        least = jnp.where(jnp.isinf(inside), outside - stride, inside)
        most = jnp.where(jnp.isinf(outside), inside + stride, outside)
        fallback = jnp.select(
            [jnp.isinf(inside), jnp.isinf(outside)], [least, most], least / 2 + most / 2
        )
        is_good = (point.slope > 0) & (least < guess) & (guess < most)
        is_good &= (walk.count < 8) | (walk.count % 2 == 0)  # halving cannot stall
        target = jnp.where(is_good, guess, fallback)
        narrower = jnp.where(walk.count < 8, jnp.inf, outside - inside)
        next_width = jnp.fmin(jnp.fmin((target - centre) / root, 2.0), narrower)
        # Aim past the target by as much as the spring will give.
        give = jnp.minimum(root / height, 2) * point.slope * next_width**2 / STIFFNESS
        is_usable = ~point.is_running & (height < 2 * root)
        moved = _Walk(
            start=jnp.where(is_usable, point.theta, walk.start),
            inside=inside,
            inside_deviance=jnp.where(is_inside, point.deviance, walk.inside_deviance),
            outside=outside,
            target=target + jnp.where(is_good, give, 0.0),
            width=next_width,
            count=walk.count + 1,
            found=jnp.select(flags, ends, jnp.nan),
            is_done=some(jnp.array(flags)),
        )
        return select(walk.is_done, walk, moved)

    target = jnp.where(jnp.isfinite(centre), centre + root * width * (1 + 1 / STIFFNESS), 0.0)
    is_done = ~(centre < jnp.inf) | ~posed.valid
    found = jnp.where(centre == jnp.inf, open_end, jnp.nan)
    zero, far = jnp.zeros(()), jnp.array(jnp.inf)
    walk = _Walk(problem.start, centre, zero, far, target, width, zero, found, is_done)
    return lax.while_loop(lambda walk: ~walk.is_done, step, walk).found


def _held(
    posed: Posed, value: Any, axis: _Axis, walk: _Walk, steps: Array, loglik: Array
) -> _Point:
    problem, stiffness = posed.problem, STIFFNESS / walk.width**2

    def spring(theta: Array) -> Array:
        return stiffness / 2 * (axis.place(value(theta)) - walk.target) ** 2 / posed.n_obs

    smoothed = problem.smoothed
    held = problem._replace(
        loss=lambda theta: problem.loss(theta) + spring(theta),
        start=walk.start,
        smoothed=smoothed and (lambda theta, width: smoothed(theta, width) + spring(theta)),
    )
    descent = loop.descend(held, newton(), jnp.array(1e-6 if smoothed else 1e-4), steps)
    view = descent.view
    theta = jnp.where(descent.arrived, view.theta, descent.best)
    reached, limits = value(theta), problem.limits
    place = axis.place(reached)
    running = verdict.towards_limit(held, view)
    limit = jnp.where(running < 0, limits.low, limits.high)
    is_on_limit = (running != 0) & (jnp.abs(theta - limit) < 1e-5 * problem.unit(problem.start))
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
        is_running=some(running != 0) | ~descent.arrived,
    )
