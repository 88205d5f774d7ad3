"""One search: a descent from one start, and the report on where it ended."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.engine import kinks, loop, review, verdict
from jaxmle.engine.chart import View
from jaxmle.engine.linalg import select, some
from jaxmle.engine.newton import newton
from jaxmle.engine.problem import Posed, Problem
from jaxmle.engine.task import Plan
from jaxmle.engine.verdict import Verdict
from jaxmle.families.family import Family
from jaxmle.status import Status

ON_KINKS = 1  # a custom model's only ending
_RAN_AWAY = -1  # a code beside those of the family's endings


class Solution(NamedTuple):
    """Where a fit ended, with the free parameters as one flat vector."""

    theta: Any
    cov: Any
    loglik: Any
    n_obs: Any
    status: Any
    heading: Any
    """-1 or 1 for each parameter that the status is about, by the way it runs; otherwise 0."""
    steps: Any
    distance: Any
    """From the maximum, in standard errors."""
    path: Any
    """With `trace`: `theta`, the log likelihood and the distance, at the start and each step."""
    ending: Any
    """Which of the family's `endings` the fit came to, counted from 1, or `ON_KINKS`; else 0."""
    extra: Any
    """In a limit, the estimates that only the simpler family has."""

    def without_failures(self) -> "Solution":
        """With NaN estimates wherever no maximum was found."""
        where = self.theta.__array_namespace__().where
        found = self.status <= Status.BOUNDARY
        if isinstance(found, np.ndarray) and found.all():
            return self
        return self._replace(
            theta=where(found[..., None], self.theta, jnp.nan),
            loglik=where(found, self.loglik, jnp.nan),
        )


class Limiting(NamedTuple):
    """The best fit in a limit, in terms of the family's own parameters."""

    theta: Array
    cov: Array
    loss: Array
    """Infinite if this dataset has none."""
    extra: Array
    """The estimates of the simpler family's parameters that have no counterpart."""
    last_resort: bool
    status: Array
    """BOUNDARY, unless the simpler family has no maximum itself."""
    heading: Array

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


def first_reached(endings: list[Ending]) -> Callable[[View, Array], Array]:
    """For the loop: the code of the first ending that it has reached, or 0."""

    def code(view: View, is_best: Array) -> Array:
        found = jnp.zeros((), int)
        for ending in reversed(endings):  # `jnp.select` is a reduction, which does not vectorise
            found = jnp.where(ending.reached(view, is_best), ending.code, found)
        return found

    return code


def search(
    plan: Plan, posed: Posed, endings: list[Ending], tol: Array, max_steps: Any, start: Array
) -> Solution:
    problem, n_obs = posed.problem._replace(start=start), posed.n_obs
    stops = [*endings, *_runaways(plan, posed, problem)]
    problem = problem._replace(ending=first_reached(stops) if stops else None)
    evidence = posed.evidence
    # Any other optimiser may take long on its way to an ordinary maximum.
    if evidence and evidence.parts and evidence.parts.truncated and plan.optimizer == newton():
        assert isinstance(plan.model, Family)
        is_futile = partial(review.is_creeping, plan.model, evidence, problem)
        problem = problem._replace(is_futile=is_futile)
    if plan.optimizer is None:
        descent = loop.inspect_start(problem, tol)
    else:
        descent = loop.descend(problem, plan.optimizer, tol, max_steps, plan.path_length)
    view, code = descent.view, jnp.maximum(descent.ending, 0)
    (status, theta, heading), cov = _conclude(plan, posed, problem, descent, tol)
    # The loop's last loss is not the answer's when a kink was rounded, or an edge was only neared.
    exact = problem.smoothed is None and posed.edges is None
    loss = view.loss if exact else problem.loss(theta)
    for ending in endings:
        if ending.limiting is not None:
            # Rounding can stall a search just short of the limit that it is running to.
            stalled = (code == 0) & (status != Status.CONVERGED)
            close = jnp.abs(ending.limiting.gap(loss, problem.size)) < 100
            code = jnp.where(stalled & close, ending.code, code)
            loss = jnp.where(code == ending.code, ending.limiting.loss, loss)
        status, heading = select(
            code == ending.code, (ending.status, ending.heading), (status, heading)
        )

    has_error = (status <= Status.BOUNDARY) & (heading == 0) & posed.valid
    path = descent.path
    return Solution(
        theta=theta,
        cov=jnp.where(has_error[:, None] & has_error, cov, jnp.nan),
        loglik=loglik(loss, n_obs),
        n_obs=n_obs,
        status=status,
        heading=heading,
        steps=descent.steps,
        distance=jnp.where(view.finite, view.distance(problem.size), jnp.nan),
        path=None if path is None else (path.theta, loglik(path.loss, n_obs), path.distance),
        ending=code,
        extra=jnp.full(plan.extras, jnp.nan),
    )


def loglik(loss: Array, n_obs: Array) -> Array:
    return 0.0 - n_obs * loss  # never -0.0


def _runaways(plan: Plan, posed: Posed, problem: Problem) -> list[Ending]:
    family, evidence = plan.model, posed.evidence
    if not isinstance(family, Family) or evidence is None or evidence.parts is None:
        return []

    def reached(view: View, is_best: Array) -> Array:
        return is_best & review.has_run_away(family, evidence, problem, view)

    return [Ending(_RAN_AWAY, Status.NO_MAXIMUM, jnp.zeros(()), reached)]


def _conclude(
    plan: Plan, posed: Posed, problem: Problem, descent: loop.Descent, tol: Array
) -> tuple[Verdict, Array]:
    """The verdict and the covariance, before the family's endings have their say."""
    family, evidence, view = plan.model, posed.evidence, descent.view
    found = verdict.judge(problem, view, descent.best, descent.arrived, tol)
    if posed.edges is not None:
        status, theta, heading = found
        on_boundary = status == Status.BOUNDARY
        heading = jnp.where(on_boundary & (posed.edges.side(theta) != 0), 0, heading)
        status = jnp.where(on_boundary & ~some(heading != 0), Status.CONVERGED, status)
        found = Verdict(status, theta, heading)
    cov = verdict.covariance(problem, view)
    if isinstance(family, Family) and evidence is not None and evidence.parts is not None:
        if problem.smoothed is not None:
            found, cov = kinks.settled(family, evidence, problem, found, tol)
        ran = descent.ending == _RAN_AWAY
        if problem.is_futile is not None:
            stopped = (descent.steps >= loop.LONG_SEARCH) & ~descent.arrived
            ran |= stopped & problem.is_futile(view)
        found = review.reviewed(family, evidence, problem, view, found, ran)
    variances = posed.variances(found.theta)
    return found, cov / posed.n_obs if variances is None else jnp.diag(variances)
