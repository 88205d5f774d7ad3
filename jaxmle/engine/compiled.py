"""The compiled solvers, kept for reuse."""

import enum
import functools
import gc
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding

from jaxmle.devices import SPLIT, WHOLE
from jaxmle.engine.fetching import Fetching
from jaxmle.engine.solve import solve, solve_chunks
from jaxmle.engine.task import Plan, Task

SOLVERS_KEPT = 256
# XLA maps memory for each kernel, thousands of times for a large program, and aborts the process
# when Linux refuses: by default, at 65,530 mappings.
MOST_MAPPINGS = 45_000
MOST_COMPILING = 4  # at once, so that they fit in what is left


class Effort(enum.Enum):
    """What to spend on compiling, as XLA's options."""

    NESTED = ()
    """Inside the caller's `jit`, which alone may set options."""
    QUICK = (
        ("xla_backend_optimization_level", 0),
        ("xla_cpu_use_fusion_emitters", False),
        ("xla_llvm_disable_expensive_passes", True),
    )
    """For small jobs: it compiles in a third of the time, and they run about as fast."""
    BRISK = (("xla_backend_optimization_level", 1), *QUICK[1:])
    """For a small job of many searches: half as long again to compile, and three times as fast."""
    FULL = (("xla_cpu_prefer_vector_width", 512),)
    """For large ones. Without this option, XLA leaves half of each AVX-512 register idle."""

    @functools.cached_property
    def options(self) -> dict[str, Any] | None:
        """Those that this XLA knows: their names change between releases."""
        options = dict(self.value if jax.default_backend() == "cpu" else ())
        while options:
            try:
                jax.jit(lambda: None, compiler_options=options).lower().compile()
            except jax.errors.JaxRuntimeError as error:
                options = {name: value for name, value in options.items() if name not in str(error)}
                if "No such compile option" not in str(error):
                    raise
            else:
                return options
        return None


def solver(
    plan: Plan,
    effort: Effort,
    chunk: int | None = None,
    shapes: tuple[tuple[int, ...], ...] = (),
    mesh: Mesh | None = None,
) -> Callable[..., Any]:
    """`solve` or the plan's job under `jit`, or with a `chunk` size, `solve_chunks`.

    `shapes` tells apart the programs of one plan, so that each is counted and dropped by itself.
    On a `mesh`, each device takes some of the datasets.
    """
    return _solver(solver_key(plan), effort, chunk, shapes, mesh)


def single_solver(
    plan: Plan, effort: Effort, shapes: tuple[tuple[int, ...], ...], mesh: Mesh | None
) -> Fetching:
    """For one dataset, with NumPy results. On a `mesh`, each device takes some of the rows."""
    return _solver(solver_key(plan), effort, None, shapes, mesh)


def solver_key(plan: Plan) -> "_Key":
    """Equal for plans that compile alike."""
    return _Key(_fingerprint(plan.optimizer), plan._replace(optimizer=None), plan)


@dataclass(frozen=True)
class _Key:
    optimizer: Hashable
    rest: Plan
    plan: Plan = field(compare=False)


@functools.lru_cache(SOLVERS_KEPT)
def _solver(key: _Key, effort: Effort, chunk: int | None, shapes: Any, mesh: Mesh | None) -> Any:
    if (
        sys.platform == "linux"
        and Path("/proc/self/maps").read_bytes().count(b"\n") > MOST_MAPPINGS
    ):
        _solver.cache_clear()
        gc.collect()
    function: Any = functools.partial(key.plan.job or solve, key.plan)
    if chunk is not None:
        function = functools.partial(solve_chunks, key.plan, chunk)
    if mesh is not None and chunk is not None:
        function = _by_device(function, mesh)
    elif mesh is not None:
        function = _by_rows(function, mesh, shapes)
    compile = functools.partial(jax.jit, compiler_options=effort.options)
    is_fetched = chunk is None and effort is not Effort.NESTED
    return Fetching(function, compile) if is_fetched else compile(function)


def _by_device(solve_stack: Any, mesh: Mesh) -> Any:
    """Devices exchange nothing, so none waits for another's slow dataset."""

    def solve_shares(task: Task) -> Any:
        specs = task.map_datasets(lambda _: SPLIT)._replace(tol=WHOLE, max_steps=WHOLE)
        return jax.shard_map(
            lambda share: solve_stack(share, share.datasets),
            mesh=mesh,
            in_specs=(specs,),
            out_specs=SPLIT,
            check_vma=False,  # which optax's line searches fail
        )(task)

    return solve_shares


def _by_rows(solve_one: Any, mesh: Mesh, shapes: Any) -> Any:
    """XLA divides the work itself, so rows may depend on each other."""

    def solve_rows(task: Task) -> Any:
        leaves, structure = jax.tree.flatten(task.sample)
        # `placed` lengthened them to divide evenly.
        rows = [a[: shape[0]] if shape else a for a, shape in zip(leaves, shapes, strict=True)]
        found = solve_one(task._replace(sample=jax.tree.unflatten(structure, rows)))
        return jax.lax.with_sharding_constraint(found, NamedSharding(mesh, WHOLE))

    return solve_rows


def _fingerprint(thing: Any, depth: int = 0) -> Hashable:
    """Equal for two optimisers built alike, so that `optax.adam(0.05)` in a loop compiles once.

    optax's functions are known by their code and what they close over. Anything else, such as a
    user's schedule that might read a global, is equal only to itself.
    """
    if thing is None or isinstance(thing, int | float | str):
        return repr(thing)  # which tells 1 from 1.0 and True
    if depth < 20:
        if isinstance(thing, tuple | list):
            return type(thing), *(_fingerprint(item, depth + 1) for item in thing)
        if isinstance(thing, functools.partial):
            return _fingerprint((thing.func, thing.args, *thing.keywords.items()), depth + 1)
        home = thing.__globals__.get("__name__", "") if type(thing) is types.FunctionType else ""
        if home.startswith("optax."):
            cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != _EMPTY]
            return thing.__code__, _fingerprint((cells, thing.__defaults__), depth + 1)
    return _Identity(id(thing), thing)


_EMPTY = types.CellType()


@dataclass(frozen=True)
class _Identity:
    address: int
    keep_alive: Any = field(compare=False)
