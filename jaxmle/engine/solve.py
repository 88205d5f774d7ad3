"""One dataset from task to solution. Every other kind of fit is this under `vmap`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.engine import loop, verdict
from jaxmle.engine.linalg import some
from jaxmle.engine.pose import Posed, pose
from jaxmle.engine.task import Plan, Task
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
    problem, n_obs = posed.problem, posed.n_obs
    if not len(problem.start):
        return _evaluate(posed)
    if plan.optimizer is None:
        descent = loop.inspect_start(problem, task.tol)
    else:
        descent = loop.descend(problem, plan.optimizer, task.tol, task.max_steps, plan.path_length)
    view = descent.view
    status, theta, heading = verdict.judge(problem, view, descent.best, descent.arrived, task.tol)
    if posed.edges is not None:
        on_boundary = status == Status.BOUNDARY
        heading = jnp.where(on_boundary & (posed.edges.side(theta) != 0), 0, heading)
        status = jnp.where(on_boundary & ~some(heading != 0), Status.CONVERGED, status)
    status = jnp.where(posed.valid, status, Status.INVALID_DATA)

    variances = posed.variances(theta)
    cov = verdict.covariance(problem, view) / n_obs if variances is None else jnp.diag(variances)
    has_error = (status <= Status.BOUNDARY) & (heading == 0)
    # The loop's last loss is not the answer's when a kink was rounded, or an edge was only neared.
    exact = problem.smoothed is None and posed.edges is None
    loss = view.loss if exact else problem.loss(theta)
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
    )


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


def _evaluate(posed: Posed) -> Solution:
    """With every parameter fixed, there is only a log likelihood to report."""
    theta, zero = posed.problem.start, jnp.zeros((), int)
    loglik = _total(posed.problem.loss(theta), posed.n_obs)
    status = jnp.where(jnp.isfinite(loglik), Status.CONVERGED, Status.NOT_CONVERGED)
    status = jnp.where(posed.valid, status, Status.INVALID_DATA)
    cov, heading = jnp.diag(theta), theta.astype(int)
    return Solution(theta, cov, loglik, posed.n_obs, status, heading, zero, 0 * loglik, None)


def _total(loss: Array, n_obs: Array) -> Array:
    return 0.0 - n_obs * loss  # never -0.0


@jax.custom_jvp
def refuse_derivatives(solution: Solution) -> Solution:
    """Derivatives of the loop's steps would be near those of the estimate, but silently wrong."""
    return solution


@refuse_derivatives.defjvp
def _(_primals: Any, _tangents: Any) -> Any:
    raise NotImplementedError("jax.grad and jax.jacfwd cannot pass through a fit.")
