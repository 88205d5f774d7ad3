"""Running the solver under the caller's `jit`, `vmap` or `grad`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxmle.engine.compiled import Effort, solver
from jaxmle.engine.implicit import differentiable
from jaxmle.engine.newton import newton
from jaxmle.engine.run import chunk_and_block
from jaxmle.engine.search import Solution
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family
from jaxmle.precision import arithmetic


def run_traced(plan: Plan, task: Task, batched: bool) -> Solution:
    plan = plan.suited_to(task)
    with arithmetic():
        solve = solver(plan, Effort.NESTED)
        if batched:
            solve = functools.partial(_solve_stack, plan)
        # The caller's own model or optimiser may close over what is being mapped.
        elif isinstance(plan.model, Family) and plan.optimizer in (None, newton()):
            solve = _chunked_under_vmap(plan)
        return differentiable(plan, solve, batched)(task).without_failures()


def _solve_stack(plan: Plan, task: Task) -> Solution:
    chunk = min(chunk_and_block(plan, task)[0], task.datasets)
    return solver(plan, Effort.NESTED, chunk)(task, task.datasets)


def _chunked_under_vmap(plan: Plan) -> Any:
    """A plain `vmap` would step every dataset until the slowest had finished."""
    solve = custom_vmap(lambda task: solver(plan, Effort.NESTED)(task))

    @solve.def_vmap
    def _(count: int, is_mapped: Any, task: Task) -> tuple[Solution, Any]:
        def stacked(array: Any, has_axis: bool) -> Any:
            return array if has_axis else jnp.broadcast_to(array, (count, *jnp.shape(array)))

        with arithmetic():
            found = _solve_stack(plan, task.map_datasets(stacked, is_mapped[0]))
        return found, jax.tree.map(lambda _: True, found)

    return solve
