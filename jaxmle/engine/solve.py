"""One dataset from task to solution. Every other kind of fit is this under `vmap`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.engine import components
from jaxmle.engine.custom import in_natural_terms
from jaxmle.engine.ellipsoid import rescued
from jaxmle.engine.endings import endings_of
from jaxmle.engine.large import search_large
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import largest, select
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import pose
from jaxmle.engine.problem import Posed
from jaxmle.engine.scouting import sampled_starts, scouted_starts
from jaxmle.engine.search import Ending, Solution, loglik, search
from jaxmle.engine.starts import family_starts
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family
from jaxmle.families.mixing import Mixture
from jaxmle.status import Status


def solve(plan: Plan, task: Task) -> Solution:
    posed, family = pose(plan, task), plan.model
    problem, evidence, endings = posed.problem, posed.evidence, []
    starts = problem.start
    if isinstance(family, Family) and evidence and plan.optimizer is not None and starts.size:
        endings = endings_of(family, evidence, task)
        if evidence.parts is not None:
            problem = problem._replace(start=scouted_starts(family, evidence, task, problem))
        elif family.scouted:
            problem = problem._replace(start=sampled_starts(family, evidence, task, problem))
        starts = family_starts(family, evidence, problem, task.init, plan.displace)
    starts = jnp.where(posed.valid, starts, jnp.nan)

    bounded = evidence is not None and evidence.parts is not None
    from_start = functools.partial(search, plan, posed, endings, task.tol, task.max_steps)
    if plan.hessian_free:
        from_start = functools.partial(search_large, plan, posed, task.tol, task.max_steps)
    if not starts.size:
        solution = _evaluate(plan, posed)
    elif len(starts) == 1:
        solution = from_start(starts[0])
    else:
        solution = _best(lax.map(from_start, starts), endings, bounded)
    for ending in endings:
        solution = _or_limit(solution, ending, problem.size, bounded)
    if isinstance(family, Family) and evidence and starts.size:
        layout = Layout.of(family, task.known)
        params = family.canonical(layout.unflatten(solution.theta) | evidence.known)
        solution = solution._replace(theta=layout.flatten(params))
        if isinstance(family, Mixture):
            solution = components.arranged(family, evidence, task, solution)
    elif starts.size:
        if plan.optimizer == newton():
            solution = rescued(posed, solution, task.max_steps)
        solution = _joined(Layout.of(family, task.known), solution)
    return solution._replace(status=jnp.where(posed.valid, solution.status, Status.INVALID_DATA))


def _joined(layout: Layout, solution: Solution) -> Solution:
    if layout.is_plain:
        return solution
    collapsed = layout.collapsed(solution.theta) & (solution.status > Status.BOUNDARY)
    unbounded = solution._replace(status=jnp.array(Status.NO_MAXIMUM, int), heading=-1 * collapsed)
    solution = select(jnp.any(collapsed), unbounded, solution)
    theta, cov, heading = in_natural_terms(layout, solution.theta, solution.cov, solution.heading)
    path = solution.path and (jax.vmap(layout.natural)(solution.path[0]), *solution.path[1:])
    return solution._replace(theta=theta, cov=cov, heading=heading, path=path)


def _best(searches: Solution, endings: list[Ending], bounded: bool) -> Solution:
    """The highest maximum, and of equal ones the first. With none, the first reason why.

    A search that ended above every maximum without finding one leaves the answer open, unless it
    was climbing a spike. If the likelihood is `bounded` elsewhere, only obstacles are spikes.
    """
    status, loglik = searches.status, searches.loglik
    is_open = status == Status.NOT_CONVERGED
    if bounded:
        is_open |= (status > Status.BOUNDARY) & (status != Status.NO_MAXIMUM)
        is_open |= (status == Status.NO_MAXIMUM) & (searches.ending == 0)
    rank = jnp.where((status <= Status.BOUNDARY) | is_open, 3, 1)
    rank = jnp.where(is_open & ~jnp.isfinite(loglik), 0, rank)
    for ending in endings:
        if ending.limiting is not None and ending.limiting.last_resort:
            rank = jnp.where(searches.ending == ending.code, 2, rank)
    noise = 1e-9 + 1e-13 * (searches.n_obs + jnp.abs(loglik))
    height = jnp.where(rank == 3, loglik - 100 * noise * is_open, 0.0)
    height = jnp.where(rank == largest(rank), height, -jnp.inf)
    index = jnp.argmax(height >= largest(height) - jnp.where(rank == 3, noise, 0))
    return jax.tree.map(lambda column: column[index], searches)


def _or_limit(solution: Solution, ending: Ending, size: Array, bounded: bool) -> Solution:
    """The fit in a limit, if the search ran to it, or ended lower."""
    limiting = ending.limiting
    if limiting is None:
        return solution
    height, is_known = solution.loglik, solution.status <= Status.BOUNDARY
    if bounded:  # a search that levelled off without a maximum has little left to gain
        is_level = ~is_known & (solution.ending == 0) & (solution.distance < 0.05)
        is_level &= solution.status != Status.NOT_CONVERGED
        height, is_known = (
            height + jnp.where(is_level, 10 * solution.distance**2, 0),
            is_known | is_level,
        )
    higher = is_known & (limiting.gap(-height / solution.n_obs, size) > 1)
    higher &= not limiting.last_resort
    at_limit = solution._replace(
        theta=limiting.theta,
        cov=limiting.cov,
        loglik=loglik(limiting.loss, solution.n_obs),
        status=limiting.status,
        heading=limiting.heading,
        ending=ending.code,
        extra=limiting.extra,
    )
    return select(higher | (solution.ending == ending.code), at_limit, solution)


def solve_chunks(plan: Plan, chunk: int, task: Task, count: Any) -> Solution:
    """Solve the first `count` datasets of a stack, `chunk` at a time under `vmap`.

    `count` is not compiled in, so one stack's shape serves batches of every size.
    """
    axes = task.map_datasets(lambda _: 0)._replace(tol=None, max_steps=None)
    solve_each = jax.jit(jax.vmap(functools.partial(plan.job or solve, plan), in_axes=(axes,)))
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
    total = loglik(posed.problem.loss(theta), posed.n_obs)
    status = jnp.where(jnp.isfinite(total), Status.CONVERGED, Status.NOT_CONVERGED)
    cov, heading = jnp.diag(theta), theta.astype(int)
    extra = jnp.full(plan.extras, jnp.nan)
    return Solution(
        theta, cov, total, posed.n_obs, status, heading, zero, 0 * total, None, zero, extra
    )
