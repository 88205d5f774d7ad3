"""The settings that all arithmetic runs under, whatever the caller's are."""

import contextlib
from collections.abc import Iterator

import jax
from jax.extend.core import get_opaque_trace_state


@contextlib.contextmanager
def arithmetic() -> Iterator[None]:
    """float64 and NumPy's rules, for this thread and this block only."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),  # NaN is how a failed fit is marked
    ):
        yield


def is_transformed() -> bool:
    """Is this call under the user's `jit`, `vmap` or `grad`? If so, it needs their float64."""
    with jax.core.eval_context():
        plain = get_opaque_trace_state()
    transformed = get_opaque_trace_state() != plain
    if transformed and not jax.enable_x64.value:
        raise RuntimeError(
            "jaxmle works in float64. To call it under jax.jit, jax.vmap or jax.grad, add this "
            'line before making any array: jax.config.update("jax_enable_x64", True)'
        )
    return transformed
