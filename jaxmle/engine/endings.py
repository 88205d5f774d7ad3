"""A family's limits and obstacles, for one dataset: where a search stops, and what it reports."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle.engine import loop, verdict
from jaxmle.engine.chart import View
from jaxmle.engine.evidence import Evidence, renamed
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import some
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import pose_family
from jaxmle.engine.search import Ending, Limiting, search
from jaxmle.engine.starts import strictly_inside
from jaxmle.engine.task import NEWTON_STEPS, Plan, Task
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.status import Status


def endings_of(family: Family, evidence: Evidence, task: Task, kind: Any = object) -> list[Ending]:
    """The endings of one `kind` that the fixed values leave open."""
    return [
        _limit(code, ending, family, evidence, task)
        if isinstance(ending, Limit)
        else _obstacle(code, ending, family, evidence, task)
        for code, ending in enumerate(family.endings, 1)
        if isinstance(ending, kind) and not ending.at.keys() & evidence.known.keys()
    ]


def _obstacle(
    code: int, obstacle: Obstacle, family: Family, evidence: Evidence, task: Task
) -> Ending:
    layout = Layout.of(family, evidence.known)
    is_possible = obstacle.needs(evidence.rows) & _allows(task.bounds, obstacle.at)

    def reached(view: View, is_best: Array) -> Array:
        inside = obstacle.region(layout.unflatten(view.theta) | evidence.known, evidence.rows)
        return inside & is_best & is_possible

    return Ending(code, obstacle.status, _heading(layout, obstacle.at), reached)


def _limit(code: int, limit: Limit, family: Family, evidence: Evidence, task: Task) -> Ending:
    layout, size = Layout.of(family, evidence.known), evidence.size
    simple = evidence.renamed(limit.keeps, limit.fixes)
    fit = _fit_simpler(limit, simple, renamed(task.bounds, limit.keeps))
    estimates = Layout.of(limit.family, simple.known).unflatten(fit.theta)
    kept = {name: estimates[other] for name, other in limit.keeps.items() if name in layout.free}
    places = jnp.array(
        [list(estimates).index(limit.keeps[name]) if name in kept else -1 for name in layout.free]
    )
    extra, heading = [estimates[name] for name in limit.extra], _heading(layout, limit.at)
    limiting = Limiting(
        theta=layout.flatten({**kept, **limit.at}),
        cov=jnp.pad(fit.cov, (0, 1), constant_values=jnp.nan)[jnp.ix_(places, places)],
        loss=jnp.where(_allows(task.bounds, limit.at) & jnp.isfinite(fit.loss), fit.loss, jnp.inf),
        extra=jnp.array(extra + [jnp.nan] * (family.extras - len(extra)), float),
        last_resort=limit.last_resort,
        status=jnp.maximum(fit.status, Status.BOUNDARY),
        heading=heading + jnp.pad(fit.heading, (0, 1))[places],
    )

    def reached(view: View, is_best: Array) -> Array:
        gap = limiting.gap(view.loss, size)
        merged = (jnp.abs(gap) <= 1) & (view.distance(size) < 1e-2)
        if limit.near is None:
            return merged | _is_sliding(view, view.loss - limiting.loss, heading)
        near = limit.near(layout.unflatten(view.theta) | evidence.known, evidence.rows) & is_best
        return merged | (near & (gap > (-jnp.inf if limit.last_resort else 0)))

    return Ending(code, Status.BOUNDARY, heading, reached, limiting)


def _is_sliding(view: View, above: Array, heading: Array) -> Array:
    """Is the loss the limit's plus c exp(-t), with c > 0, where t counts e-folds towards it?

    Then nothing turns it back. Its height, slope and curvature in t are all equal, which no curve
    with a maximum short of the limit can match this close to it.
    """
    one_e_fold = some((heading != 0) & (jnp.abs(view.step * heading - 1) < 0.02))
    matches = jnp.abs(view.distance(jnp.ones(())) ** 2 - above) < 0.02 * above
    return one_e_fold & matches & (above < 1e-2) & ~some(view.curvature < 0)


class _Simpler(NamedTuple):
    theta: Array
    cov: Array
    loss: Array
    status: Any
    heading: Array


def _fit_simpler(limit: Limit, evidence: Evidence, bounds: Mapping[str, Any]) -> _Simpler:
    posed, tol = pose_family(limit.family, evidence, bounds), jnp.array(verdict.DEFAULT_TOL)
    problem = posed.problem._replace(start=posed.problem.start[0])
    theta, still = problem.start, jnp.zeros(len(problem.start), int)
    if evidence.parts is not None and theta.size:  # no closed form holds, and much can go wrong
        start = strictly_inside(problem.limits, theta, problem.unit)
        found = search(Plan(limit.family, newton(), False), posed, [], tol, NEWTON_STEPS, start)
        loss = -found.loglik / found.n_obs
        return _Simpler(found.theta, found.cov, loss, found.status, found.heading)
    # On an edge of the data there are no derivatives to take.
    if limit.near is not None or not theta.size:
        cov = jnp.nan * jnp.diag(theta)
        return _Simpler(theta, cov, problem.loss(theta), Status.CONVERGED, still)
    if limit.family.closed_form:
        view = loop.inspect_start(problem, tol).view
    else:
        view = loop.descend(problem, newton(), tol, NEWTON_STEPS).view
    inside = problem.limits.side(view.theta) == 0
    cov = jnp.where(inside[:, None] & inside, verdict.covariance(problem, view), jnp.nan)
    return _Simpler(view.theta, cov / posed.n_obs, view.loss, Status.CONVERGED, still)


def _allows(bounds: Mapping[str, Any], at: Mapping[str, float]) -> Any:
    allowed = True
    for name in sorted(at.keys() & bounds.keys()):
        allowed &= (bounds[name][0] <= at[name]) & (at[name] <= bounds[name][1])
    return allowed


def _heading(layout: Layout, at: Mapping[str, float]) -> Array:
    ways = {name: (1 if at[name] > 0 else -1) if name in at else 0 for name in layout.free}
    return layout.flatten(ways).astype(int)
