"""Derivatives at a finished fit: each row's pull on it, and a covariance left for later."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle.data.arrays import is_traced
from jaxmle.engine import implicit
from jaxmle.engine.compiled import SOLVERS_KEPT
from jaxmle.engine.task import Plan, Task, unused_rows
from jaxmle.families.family import Family
from jaxmle.inference.asking import ask, task_of
from jaxmle.inference.drawing import row_weights
from jaxmle.model import Model
from jaxmle.precision import arithmetic

if TYPE_CHECKING:
    from jaxmle.result import Fit


def covariance(fit: Fit) -> Any:
    query = fit._solution.theta, fit._solution.heading != 0
    if is_traced(fit):
        job: Any = functools.partial(implicit.covariance, Plan(fit.model, None, fit._drop_missing))
        for _ in fit.shape:
            job = jax.vmap(job)
        return job(task_of(fit)._replace(query=query))
    fit, query = jax.tree.map(np.asarray, (fit, query))
    blank = np.full((*fit.shape, *[fit._layout.size] * 2), np.nan)
    return ask(fit, implicit.covariance, query, fit.converged, blank)


def influence(fit: Fit) -> np.ndarray:
    """`pulls`, with NaN for a row that was left out, and for an estimate on a kink."""
    task = fit._checked_task()
    row_weights(fit, task, "The influence")
    found, unused = pulls(fit, task), unused_rows(fit.model, task_of(fit).sample, fit._drop_missing)
    found = np.where(fit._on_kinks, np.nan, found)
    if not unused.any():
        return found
    whole = np.full((len(unused), found.shape[1]), np.nan)
    whole[~unused] = found
    return whole


def pulls(fit: Fit, task: Task) -> np.ndarray:
    """The derivative of the estimates in the weight of each row of the fit's checked task."""
    # In a limit, the other parameters' scores hold at a very large value of the one that ran.
    solution = fit._solution._replace(ending=0 * fit._solution.ending, path=None)
    with arithmetic():
        return np.asarray(_puller(fit.model)(task, solution)).T


@functools.lru_cache(SOLVERS_KEPT)
def _puller(model: Family | Model) -> Any:
    return jax.jit(functools.partial(implicit.influence, Plan(model, None, False)))
