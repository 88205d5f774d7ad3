"""The compiled solvers, kept for reuse, and the settings that they run under."""

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxmle.engine.solve import Solution, solve
from jaxmle.engine.task import Plan, Task

# Without this, XLA leaves half of each AVX-512 register idle. Other processors ignore it.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
SOLVERS_KEPT = 128

_BATCH_AXES = Task(sample=0, fixed=0, init=0, bounds=0, tol=None, max_steps=None)  # type: ignore[arg-type]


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


def solver(plan: Plan, batched: bool, nested: bool = False) -> Callable[[Task], Solution]:
    """`solve` under `jit`. One `nested` in the caller's `jit` may take no compiler options."""
    return _solver(
        _Key(_fingerprint(plan.optimizer), plan._replace(optimizer=None), plan), batched, nested
    )


@dataclass(frozen=True)
class _Key:
    optimizer: Hashable
    rest: Plan
    plan: Plan = field(compare=False)


@functools.lru_cache(SOLVERS_KEPT)
def _solver(key: _Key, batched: bool, nested: bool) -> Callable[[Task], Solution]:
    def fit(task: Task) -> Solution:
        return solve(key.plan, task)

    function = jax.vmap(fit, in_axes=(_BATCH_AXES,)) if batched else fit
    return jax.jit(function, compiler_options=None if nested else COMPILER_OPTIONS)


def _fingerprint(thing: Any, depth: int = 0) -> Hashable:
    """Equal for two optimisers built alike, so that `optax.adam(0.05)` in a loop compiles once.

    optax's functions are known by their code and what they close over. Anything else, such as a
    user's schedule that might read a global, is equal only to itself.
    """
    if thing is None or isinstance(thing, int | float | str):
        return type(thing), thing
    if depth < 20:
        if isinstance(thing, tuple | list):
            return type(thing), *(_fingerprint(item, depth + 1) for item in thing)
        if isinstance(thing, functools.partial):
            return _fingerprint((thing.func, thing.args, *thing.keywords.items()), depth + 1)
        if isinstance(thing, types.FunctionType):
            if thing.__globals__.get("__name__", "").startswith("optax."):
                cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != _EMPTY]
                return thing.__code__, _fingerprint((cells, thing.__defaults__), depth + 1)
    return _Identity(id(thing), thing)


_EMPTY = types.CellType()


@dataclass(frozen=True)
class _Identity:
    address: int
    keep_alive: Any = field(compare=False)
