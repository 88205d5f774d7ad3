"""Which likelihoods must be evaluated at one point at a time.

jaxlib 0.10 spreads a batch of LAPACK calls over the pool of threads that it runs on, and waits.
When every thread of the pool does so at once, the process hangs for ever.
"""

import functools
import re
from typing import Any

import jax

from jaxmle.engine.layout import Layout
from jaxmle.engine.task import Task
from jaxmle.families.family import Family
from jaxmle.model import Model
from jaxmle.precision import arithmetic

_CALL = re.compile(r"= (cholesky|\w*triangular_solve|tridiagonal\w*|lu|eigh?|svd|qr|schur)\b")


def is_called(model: Family | Model, task: Task, batch_axes: int = 0) -> bool:
    if isinstance(model, Family):
        return False
    leaves, structure = jax.tree.flatten((task.known, task.sample.data))
    return _is_called(model, structure, tuple((a.shape[batch_axes:], a.dtype) for a in leaves))


@functools.lru_cache
def _is_called(model: Model, structure: Any, kinds: Any) -> bool:
    known, data = structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    layout = Layout.of(model, known)

    def used(raw: Any, known: Any, data: Any) -> Any:
        return layout.parted(layout.params(raw)), model.log_prob(layout.params(raw) | known, data)

    with arithmetic():
        raw = jax.ShapeDtypeStruct((layout.raw.size,), float)
        return bool(_CALL.search(str(jax.make_jaxpr(used)(raw, known, data))))
