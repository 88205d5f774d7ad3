"""What a custom likelihood does that JAX handles badly, as its traced program shows."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.engine.differences import is_forward
from jaxmle.engine.layout import Layout
from jaxmle.engine.task import Task
from jaxmle.families.family import Family
from jaxmle.model import Model
from jaxmle.precision import arithmetic

_LAPACK = re.compile(r"cholesky|\w*triangular_solve|tridiagonal\w*|lu|eigh?|svd|qr|schur")


def calls_lapack(model: Family | Model, task: Task, batch_axes: int = 0) -> bool:
    """If so, it must be evaluated at one point at a time.

    jaxlib 0.10 spreads a batch of LAPACK calls over the pool of threads that it runs on, and
    waits. When every thread of the pool does so at once, the process hangs for ever.
    """
    return isinstance(model, Model) and any(map(_LAPACK.fullmatch, _used(model, task, batch_axes)))


def overruns(model: Model, task: Task, loss: Callable[[Array], Array], theta: Array) -> Array:
    """Does it index a parameter out of range?

    JAX then reads the last element, but drops that row from a gradient that is taken backwards.
    """
    if "gather" not in _used(model, task, 0) or not is_forward(loss, len(theta)):
        return jnp.array(False)
    way = np.random.default_rng(0).uniform(1, 2, len(theta))
    (value, slope), parts = jax.jvp(loss, [theta], [way]), jax.grad(loss)(theta) * way
    return jnp.abs(slope - parts.sum()) > 1e-7 * (1 + jnp.abs(value) + jnp.abs(parts).sum())


def _used(model: Model, task: Task, batch_axes: int) -> set[str]:
    leaves, structure = jax.tree.flatten((task.known, task.sample.data))
    return _primitives(model, structure, tuple((a.shape[batch_axes:], a.dtype) for a in leaves))


@functools.lru_cache
def _primitives(model: Model, structure: Any, kinds: Any) -> set[str]:
    known, data = structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    layout = Layout.of(model, known)

    def used(raw: Any, known: Any, data: Any) -> Any:
        return layout.parted(layout.params(raw)), model.log_prob(layout.params(raw) | known, data)

    with arithmetic():
        raw = jax.ShapeDtypeStruct((layout.raw.size,), float)
        return set(re.findall(r"= (\w+)", str(jax.make_jaxpr(used)(raw, known, data))))
