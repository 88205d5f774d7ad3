"""A family's limits and obstacles, for one dataset: where a search stops, and what it reports."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle.data.rows import Rows
from jaxmle.engine import loop, verdict
from jaxmle.engine.chart import View
from jaxmle.engine.linalg import some
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import pose_rows
from jaxmle.engine.task import NEWTON_STEPS, Layout, Task
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.model import Params
from jaxmle.status import Status


class Limiting(NamedTuple):
    """The best fit in a limit, in terms of the family's own parameters."""

    theta: Array
    cov: Array
    loss: Array
    """Infinite if this dataset has none."""
    extra: Array
    """The estimates of the simpler family's parameters that have no counterpart."""
    last_resort: bool

    def gap(self, loss: Array, size: Array) -> Array:
        """How far `loss` is from the limit's, in units of what is too small to matter."""
        scale = 1e-10 / size + 4e-15 * (1 + jnp.abs(self.loss))
        return jnp.where(jnp.isfinite(self.loss), (loss - self.loss) / scale, -jnp.inf)


class Ending(NamedTuple):
    code: int
    """The position in `family.endings`, counted from 1."""
    status: Status
    heading: Array
    reached: Callable[[View, Array], Array]
    """From a view, and whether that is of the best point so far."""
    limiting: Limiting | None = None


def endings_of(family: Family, rows: Rows, task: Task) -> list[Ending]:
    """The endings that the fixed values leave open."""
    return [
        _limit(code, ending, family, rows, task)
        if isinstance(ending, Limit)
        else _obstacle(code, ending, family, rows, task)
        for code, ending in enumerate(family.endings, 1)
        if not ending.at.keys() & task.known.keys()
    ]


def _obstacle(code: int, obstacle: Obstacle, family: Family, rows: Rows, task: Task) -> Ending:
    layout = Layout.of(family, task.known)

    def reached(view: View, is_best: Array) -> Array:
        inside = obstacle.region(layout.unflatten(view.theta) | task.known, rows)
        return inside & is_best & _allows(task.bounds, obstacle.at)

    return Ending(code, obstacle.status, _heading(layout, obstacle.at), reached)


def _limit(code: int, limit: Limit, family: Family, rows: Rows, task: Task) -> Ending:
    layout = Layout.of(family, task.known)
    estimates, cov, loss = _fit_simpler(limit, rows, task)
    kept = {name: estimates[simple] for name, simple in limit.keeps.items() if name in layout.free}
    places = [
        list(estimates).index(limit.keeps[name]) if name in kept else -1 for name in layout.free
    ]
    extra = [estimates[name] for name in limit.extra]
    limiting = Limiting(
        theta=layout.flatten({**kept, **limit.at}),
        cov=jnp.pad(cov, (0, 1), constant_values=jnp.nan)[jnp.ix_(*[jnp.array(places)] * 2)],
        loss=jnp.where(_allows(task.bounds, limit.at) & jnp.isfinite(loss), loss, jnp.inf),
        extra=jnp.array(extra + [jnp.nan] * (family.extras - len(extra)), float),
        last_resort=limit.last_resort,
    )

    heading = _heading(layout, limit.at)

    def reached(view: View, is_best: Array) -> Array:
        gap = limiting.gap(view.loss, rows.size)
        merged = (jnp.abs(gap) <= 1) & (view.distance(rows.size) < 1e-2)
        if limit.near is None:
            return merged | _is_sliding(view, view.loss - limiting.loss, heading)
        near = limit.near(layout.unflatten(view.theta) | task.known, rows) & is_best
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


def _fit_simpler(limit: Limit, rows: Rows, task: Task) -> tuple[Params, Array, Array]:
    """The estimates, covariance and loss of a limit's family."""

    def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {simple: values[name] for name, simple in limit.keeps.items() if name in values}

    known = renamed(task.known) | {name: jnp.array(float(v)) for name, v in limit.fixes.items()}
    problem = pose_rows(limit.family, rows, known, renamed(task.bounds)).problem
    layout, theta = Layout.of(limit.family, known), problem.start[0]
    # On an edge of the data there are no derivatives to take.
    if limit.near is not None or not layout.size:
        return layout.unflatten(theta), jnp.nan * jnp.diag(theta), problem.loss(theta)
    tol = jnp.array(verdict.DEFAULT_TOL)
    if limit.family.closed_form:
        view = loop.inspect_start(problem._replace(start=theta), tol).view
    else:
        view = loop.descend(problem._replace(start=theta), newton(), tol, NEWTON_STEPS).view
    inside = problem.limits.side(view.theta) == 0
    cov = jnp.where(inside[:, None] & inside, verdict.covariance(problem, view), jnp.nan)
    return layout.unflatten(view.theta), cov / rows.total, view.loss


def _allows(bounds: Mapping[str, Any], at: Mapping[str, float]) -> Any:
    allowed = True
    for name in at.keys() & bounds.keys():
        allowed &= (bounds[name][0] <= at[name]) & (at[name] <= bounds[name][1])
    return allowed


def _heading(layout: Layout, at: Mapping[str, float]) -> Array:
    return jnp.array([(1 if at[name] > 0 else -1) if name in at else 0 for name in layout.free])
