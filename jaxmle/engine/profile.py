"""The job of profile likelihood intervals, for any scalar function of the parameters."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.constraints import Limits
from jaxmle.engine.layout import Layout
from jaxmle.engine.pose import pose
from jaxmle.engine.problem import Posed, Problem
from jaxmle.engine.spring import End, find_end
from jaxmle.engine.starts import strictly_inside
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family, Limit
from jaxmle.model import Params


@dataclass(frozen=True)
class Quantity:
    """Numbers that depend on the parameters. Equal keys share a compilation."""

    key: Hashable
    function: Callable[[Params, Any, Array], Array] = field(compare=False)
    """From the parameters, further arrays and the position of one of the numbers."""


class Query(NamedTuple):
    theta: Any
    loglik: Any
    in_limit: Any
    """Whether the fit is that of a simpler family."""
    arguments: Any
    ends: Any
    """A row for each `End`. One array is passed to XLA faster than seven."""


@dataclass(frozen=True)
class Profile:
    """A job that gives each end of a task's `Query`, or NaN where it cannot be verified."""

    quantity: Quantity

    def __call__(self, plan: Plan, task: Task) -> Array:
        query: Query = task.query
        posed, layout = pose(plan, task), Layout.of(plan.model, task.known)
        problem = _regular_part(plan, layout, posed.problem)
        problem = problem._replace(start=_start(layout, problem, query))
        starts = jnp.stack([problem.start, *_other_starts(plan, layout, posed, problem)])

        def find(row: Array) -> Array:
            end = End(*row)

            def value(theta: Array) -> Array:
                params = {**task.fixed, **layout.params(theta)}
                return self.quantity.function(params, query.arguments, end.position.astype(int))

            return find_end(posed._replace(problem=problem), value, end, query.loglik, starts)

        count = len(query.ends)
        at_once = count if count <= 6 else math.gcd(count, 8)
        return lax.map(find, query.ends, batch_size=None if problem.in_turn else at_once)


def _regular_part(plan: Plan, layout: Layout, problem: Problem) -> Problem:
    """The problem without the regions where its likelihood is unbounded."""
    if not isinstance(plan.model, Family):
        return problem
    low = layout.unflatten(problem.limits.low)
    for ending in plan.model.endings:
        if isinstance(ending, Limit) and ending.last_resort:
            low |= {
                name: jnp.maximum(low[name], ending.at[name])
                for name in sorted(ending.at.keys() & low.keys())
            }
    return problem._replace(
        limits=Limits(layout.flatten(low), problem.limits.high),
        # With no endings to stop it, a search must be able to run to a limit by itself.
        regular=problem.regular and not (plan.model.endings or plan.model.abrupt),
    )


def _start(layout: Layout, problem: Problem, query: Query) -> Array:
    """The estimate, or where that lies on a limit, a point inside."""
    theta, own = layout.to_raw(query.theta), layout.raw.limits()
    if not problem.regular:  # otherwise XLA can drop the work of the family's starts
        theta = jnp.where(query.in_limit | ~jnp.isfinite(theta), problem.start[0], theta)
    theta = jnp.where(own.side(theta) == 0, theta, own.inward(theta, 0.5 / problem.size))
    return strictly_inside(problem.limits, theta, problem.unit)


def _other_starts(plan: Plan, layout: Layout, posed: Posed, problem: Problem) -> list[Array]:
    """The other parameters may have several maxima, and the highest makes the profile."""
    if not isinstance(plan.model, Family) or posed.evidence is None:
        return []
    usual = list(posed.problem.start) if len(posed.problem.start) > 1 else []
    far = map(layout.flatten, plan.model.starts_in_limits(*posed.evidence[:2]))
    return [strictly_inside(problem.limits, start, problem.unit) for start in (*usual, *far)]
