"""One dataset from task to solution. Every other kind of fit is this under `vmap`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.rows import Rows
from jaxmle.engine import loop, verdict
from jaxmle.engine.chart import View
from jaxmle.engine.endings import Ending, endings_of
from jaxmle.engine.linalg import largest, select, some
from jaxmle.engine.pose import Posed, pose
from jaxmle.engine.task import Layout, Plan, Task
from jaxmle.families.family import Family
from jaxmle.status import Status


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
    """Which of the family's `endings` the fit came to, counted from 1; otherwise 0."""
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


def solve(plan: Plan, task: Task) -> Solution:
    posed = pose(plan, task)
    problem, endings = posed.problem, []
    if isinstance(plan.model, Family) and plan.optimizer is not None and problem.start.size:
        rows = Rows(posed.task.sample.data, posed.task.sample.weights)
        endings = endings_of(plan.model, rows, posed.task)
    search = functools.partial(_search, plan, posed, endings)
    if not problem.start.size:
        solution = _evaluate(plan, posed)
    elif len(problem.start) == 1:
        solution = search(problem.start[0])
    else:
        solution = _best(lax.map(search, problem.start), endings)
    for ending in endings:
        solution = _or_limit(solution, ending, problem.size)
    if isinstance(plan.model, Family):
        layout = Layout.of(plan.model, task.known)
        params = plan.model.canonical(layout.unflatten(solution.theta) | posed.task.known)
        solution = solution._replace(theta=layout.flatten(params))
    return solution._replace(status=jnp.where(posed.valid, solution.status, Status.INVALID_DATA))


def _search(plan: Plan, posed: Posed, endings: list[Ending], start: Array) -> Solution:
    """Descend from one start, and judge where that ends."""

    def first_reached(view: View, is_best: Array) -> Array:
        flags = [ending.reached(view, is_best) for ending in endings]
        return jnp.select(flags, [jnp.array(ending.code, int) for ending in endings])

    task, n_obs = posed.task, posed.n_obs
    problem = posed.problem._replace(start=start, ending=first_reached if endings else None)
    if plan.optimizer is None:
        descent = loop.inspect_start(problem, task.tol)
    else:
        descent = loop.descend(problem, plan.optimizer, task.tol, task.max_steps, plan.path_length)
    view, code = descent.view, descent.ending
    status, theta, heading = verdict.judge(problem, view, descent.best, descent.arrived, task.tol)
    if posed.edges is not None:
        on_boundary = status == Status.BOUNDARY
        heading = jnp.where(on_boundary & (posed.edges.side(theta) != 0), 0, heading)
        status = jnp.where(on_boundary & ~some(heading != 0), Status.CONVERGED, status)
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

    variances = posed.variances(theta)
    cov = verdict.covariance(problem, view) / n_obs if variances is None else jnp.diag(variances)
    has_error = (status <= Status.BOUNDARY) & (heading == 0) & posed.valid
    path = descent.path
    return Solution(
        theta=theta,
        cov=jnp.where(has_error[:, None] & has_error, cov, jnp.nan),
        loglik=_total(loss, n_obs),
        n_obs=n_obs,
        status=status,
        heading=heading,
        steps=descent.steps,
        distance=jnp.where(view.finite, view.distance(problem.size), jnp.nan),
        path=None if path is None else (path.theta, _total(path.loss, n_obs), path.distance),
        ending=code,
        extra=jnp.full(plan.extras, jnp.nan),
    )


def _best(searches: Solution, endings: list[Ending]) -> Solution:
    """The highest maximum, and of equal ones the first. With none, the first reason why."""
    status, loglik = searches.status, searches.loglik
    # A search that stopped unfinished above every maximum leaves the answer open.
    unfinished = status == Status.NOT_CONVERGED
    rank = jnp.where((status <= Status.BOUNDARY) | unfinished, 3, 1)
    rank = jnp.where(unfinished & ~jnp.isfinite(loglik), 0, rank)
    for ending in endings:
        if ending.limiting is not None and ending.limiting.last_resort:
            rank = jnp.where(searches.ending == ending.code, 2, rank)
    noise = 1e-9 + 1e-13 * (searches.n_obs + jnp.abs(loglik))
    height = jnp.where(rank == 3, loglik - 100 * noise * unfinished, 0.0)
    height = jnp.where(rank == largest(rank), height, -jnp.inf)
    index = jnp.argmax(height >= largest(height) - jnp.where(rank == 3, noise, 0))
    return jax.tree.map(lambda column: column[index], searches)


def _or_limit(solution: Solution, ending: Ending, size: Array) -> Solution:
    """The fit in a limit, if the search ran to it, or found a maximum that is lower."""
    limiting = ending.limiting
    if limiting is None:
        return solution
    higher = limiting.gap(-solution.loglik / solution.n_obs, size) > 1
    higher &= (solution.status <= Status.BOUNDARY) & (not limiting.last_resort)
    at_limit = solution._replace(
        theta=limiting.theta,
        cov=limiting.cov,
        loglik=_total(limiting.loss, solution.n_obs),
        status=Status.BOUNDARY,
        heading=ending.heading,
        ending=ending.code,
        extra=limiting.extra,
    )
    return select(higher | (solution.ending == ending.code), at_limit, solution)


def solve_chunks(plan: Plan, chunk: int, task: Task, count: Any) -> Solution:
    """Solve the first `count` datasets of a stack, `chunk` at a time under `vmap`.

    `count` is not compiled in, so one stack's shape serves batches of every size.
    """
    axes = task.map_datasets(lambda _: 0)._replace(tol=None, max_steps=None)
    solve_each = jax.jit(jax.vmap(functools.partial(solve, plan), in_axes=(axes,)))
    if task.datasets == chunk:
        return solve_each(task)

    def solve_chunk(index: Any) -> Solution:
        return solve_each(
            task.map_datasets(lambda stack: lax.dynamic_slice_in_dim(stack, index * chunk, chunk))
        )

    def fill(index: Array, solutions: Solution) -> Solution:
        return jax.tree.map(
            lambda stack, part: lax.dynamic_update_slice_in_dim(stack, part, index * chunk, 0),
            solutions,
            solve_chunk(index),
        )

    blank = jax.tree.map(
        lambda part: jnp.zeros((task.datasets, *part.shape[1:]), part.dtype),
        jax.eval_shape(solve_chunk, 0),
    )
    return lax.fori_loop(0, -(-count // chunk), fill, blank)


def _evaluate(plan: Plan, posed: Posed) -> Solution:
    """With every parameter fixed, there is only a log likelihood to report."""
    theta, zero = posed.problem.start[0], jnp.zeros((), int)
    loglik = _total(posed.problem.loss(theta), posed.n_obs)
    status = jnp.where(jnp.isfinite(loglik), Status.CONVERGED, Status.NOT_CONVERGED)
    cov, heading = jnp.diag(theta), theta.astype(int)
    extra = jnp.full(plan.extras, jnp.nan)
    return Solution(
        theta, cov, loglik, posed.n_obs, status, heading, zero, 0 * loglik, None, zero, extra
    )


def _total(loss: Array, n_obs: Array) -> Array:
    return 0.0 - n_obs * loss  # never -0.0


@jax.custom_jvp
def refuse_derivatives(solution: Solution) -> Solution:
    """Derivatives of the loop's steps would be near those of the estimate, but silently wrong."""
    return solution


@refuse_derivatives.defjvp
def _(_primals: Any, _tangents: Any) -> Any:
    raise NotImplementedError("jax.grad and jax.jacfwd cannot pass through a fit.")
