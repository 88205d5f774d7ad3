"""Putting a question to the engine about each dataset of a fit, be it one or a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle.data.arrays import as_tree, is_traced
from jaxmle.engine.run import run_each, run_one, run_stacked
from jaxmle.engine.task import Plan, Task
from jaxmle.errors import FitError
from jaxmle.model import Model

if TYPE_CHECKING:
    from jaxmle.result import Fit

NO_DATA = (
    "These fits do not keep their data. A bootstrap's, a large study's and those of unequal "
    "lengths under a JAX transformation hold only their estimates."
)


def on_host(fit: Fit, what: str, one: bool = False) -> Fit:
    """The fit in NumPy arrays."""
    if is_traced(fit):
        raise TypeError(f"{what} works outside jax.jit and jax.vmap. Return the fit, then call it.")
    if one and fit.shape:
        raise TypeError(f"{what} is for one fit. Pick one from the batch: fits[0].")
    return fit if isinstance(fit._solution.theta, np.ndarray) else jax.tree.map(np.asarray, fit)


def settled(fit: Fit, what: str, one: bool = False) -> Fit:
    """`on_host`, where one fit must have found its maximum."""
    fit = on_host(fit, what, one)
    if not fit.shape and not fit.converged:
        raise FitError(f"{what} needs a maximum. {fit.status}: {fit.message}", fit)
    return fit


def ask(fit: Fit, job: Any, query: Any, chosen: Any, blank: np.ndarray) -> np.ndarray:
    """`blank`, with the job's answer for each chosen dataset. `query` has the batch's axes."""
    plan = Plan(fit.model, None, fit._drop_missing, job=job)
    if not np.any(chosen):
        return blank
    if not fit.shape:
        task = fit._checked_task() if fit._drop_missing else task_of(fit)
        return run_one(plan._replace(drop_missing=False), task._replace(query=query), True)
    answers, query = blank.copy(), jax.tree.map(lambda array: array[chosen], query)
    if fit._separate is None:
        task = task_of(fit).map_datasets(lambda array: array[chosen])
        task = task._replace(tol=task.tol.flat[0], max_steps=task.max_steps.flat[0], query=query)
        answers[chosen] = run_stacked(plan, task)[0]
    else:
        tasks: list[Any] = [fit._separate.tasks[index] for index in np.flatnonzero(chosen).tolist()]
        queries = (jax.tree.map(lambda array, i=i: array[i], query) for i in range(len(tasks)))
        answers[chosen] = run_each(plan, [t._replace(query=next(queries)) for t in tasks], 0)
    return answers


def stacked(tree: Any, *axes: int) -> Any:
    """The same arrays for each dataset of a batch."""
    return jax.tree.map(lambda array: np.broadcast_to(array, (*axes, *np.shape(array))), tree)


def of_each(fit: Fit, function: Callable[[Task, Any], Any], values: np.ndarray) -> np.ndarray:
    """A NumPy function of tasks and values with any leading axes; 0 where there is no task."""
    if fit._separate is None:
        return function(task_of(fit), values)
    pairs = zip(fit._separate.tasks, values, strict=True)
    return np.array([0 if isinstance(task, str) else function(task, v) for task, v in pairs])


def task_of(fit: Fit) -> Task:
    if fit._task is None:
        raise ValueError(NO_DATA)
    task = fit._task
    if isinstance(fit.model, Model):  # a mapped file was kept as it is
        task = task._replace(sample=task.sample._replace(data=as_tree(task.sample.data)))
    return task
