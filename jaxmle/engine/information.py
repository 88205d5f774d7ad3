"""The information that a dataset holds about its parameters, at given values of them."""

import jax.numpy as jnp
from jax import Array

from jaxmle.engine import linalg
from jaxmle.engine.layout import Layout
from jaxmle.engine.pose import pose
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family


def information(plan: Plan, task: Task) -> Array:
    """A job whose mean over datasets drawn at `task.query` is the Fisher information there.

    That is in terms of the parts that the engine moves.
    It is NaN where the support ends at a parameter, since no Cramér-Rao bound holds.
    """
    posed, model, layout = pose(plan, task), plan.model, Layout.of(plan.model, task.known)
    theta = layout.to_raw(task.query)
    if isinstance(model, Family) and model.kinks:
        variances = posed.variances(theta)
        if variances is not None and not model.abrupt:
            return jnp.diag(1 / variances)
        if any(name not in task.known for name in model.kinks):
            return jnp.full((len(theta),) * 2, jnp.nan)
    return posed.n_obs * linalg.derivatives(posed.problem.loss, theta, jnp.eye(len(theta)))[2]
