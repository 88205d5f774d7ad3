"""Running the solver on NumPy arrays: one dataset, a stacked batch, or datasets of any lengths."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmle import devices
from jaxmle.data.sample import Sample
from jaxmle.engine import hazards
from jaxmle.engine.compiled import Effort, single_solver, solver
from jaxmle.engine.layout import Layout
from jaxmle.engine.padding import (
    SMALL_JOB_VALUES,
    aligned,
    in_parts,
    loose_length,
    padded,
    padded_length,
    round_up,
    snug_length,
    tallied,
)
from jaxmle.engine.search import Solution
from jaxmle.engine.task import Plan, Task, needs_parts
from jaxmle.families.family import Family, Limit
from jaxmle.families.mixing import Mixture
from jaxmle.model import Model
from jaxmle.precision import arithmetic
from jaxmle.status import Status

# One call solves a block of datasets, a chunk at a time. On a CPU a chunk should stay in the cache,
# and hold up few others when one of its datasets is slow. An accelerator wants far more at once.
CPU_BLOCK_VALUES, CPU_CHUNK_VALUES, CPU_CHUNK_DATASETS = 2**20, 2**17, 2**10
ACCELERATOR_CHUNK_VALUES = 2**24


def run_one(plan: Plan, task: Task, is_checked: bool = False) -> Any:
    plan = plan.suited_to(task)
    if needs_parts(plan.model, task.sample):
        task = in_parts(plan, task, padded_length, is_checked)
    elif isinstance(plan.model, Family):
        task = task._replace(sample=padded(task.sample))
    return _run_alone(plan, task)


def run_values(plan: Plan, task: Task, check: Callable[[], Any]) -> tuple[Solution, Sample]:
    """Solve a family's exact, unweighted values, and return the copy of them that XLA read.

    The solver checks them too, and faster. So `check` is called only to spare a compilation, or
    after an odd result, since XLA reads a subnormal number as 0.
    """
    length = len(task.sample.data)
    if (tally := tallied(plan, task.sample)) is not None:
        rows, copy = tally, task.sample._replace(data=np.array(task.sample.data))
    else:
        rows = padded(task.sample)
        copy = Sample(rows.data[:length], None, {k: v[:length] for k, v in rows.per_row.items()})
    solution = _run_alone(plan, task._replace(sample=rows), check)
    if solution.status != Status.CONVERGED:
        check()
    return solution, copy


def _run_alone(plan: Plan, task: Task, before_compiling: Callable[[], Any] = lambda: None) -> Any:
    mesh, shapes = _usable_mesh(plan, task, 0), _row_shapes(task, 0)
    solve = single_solver(plan, _effort(plan, task), shapes, mesh)
    if not solve.has_run:
        before_compiling()
    with arithmetic():
        if mesh is not None:
            rows = jax.tree.map(functools.partial(devices.placed, mesh), task.sample)
            task = task._replace(sample=rows)
        return _without_idle_steps(solve(task))


def _usable_mesh(plan: Plan, task: Task, batch_axes: int) -> Mesh | None:
    mesh = devices.current_mesh()
    if mesh is None:
        return None
    devices.require_same_in_each_process(mesh, task)
    is_cpu = mesh.devices.flat[0].platform == "cpu"
    return None if is_cpu and hazards.calls_lapack(plan.model, task, batch_axes) else mesh


def run_stacked(plan: Plan, task: Task) -> tuple[Any, Task]:
    """Solve datasets of one shape, with an equal share of them for each core.

    XLA reads from a copy of the task. That is returned too, as the caller cannot change it.
    """
    plan = plan.suited_to(task)
    if needs_parts(plan.model, task.sample):
        small = task.sample.data.size < CPU_CHUNK_VALUES
        parts = in_parts(plan, task, padded_length if small else snug_length)
        return _run_blocks(plan, parts)[0], task.map_datasets(np.array)
    rows = tallied(plan, task.sample)
    if rows is None and isinstance(plan.model, Family) and task.sample.data.size < CPU_CHUNK_VALUES:
        rows = padded(task.sample)
    if rows is None:
        return _run_blocks(plan, task)
    return _run_blocks(plan, task._replace(sample=rows))[0], task.map_datasets(np.array)


def _run_on_mesh(plan: Plan, task: Task, mesh: Mesh) -> Solution:
    """A block for each device at a time, or as few chunks as hold the last datasets."""
    chunk, block = chunk_and_block(plan, task)
    chunks = math.ceil(task.datasets / mesh.size / chunk)
    size = mesh.size * min(block, chunk << (chunks - 1).bit_length())
    solve = solver(plan, _effort(plan, task), chunk, _row_shapes(task, 1), mesh)

    def run_round(first: int) -> Solution:
        picks = np.minimum(np.arange(first, first + size), task.datasets - 1)
        found = solve(task.map_datasets(lambda stack: devices.placed(mesh, stack[picks])))
        return _to_numpy(devices.gathered(mesh, found), slice(task.datasets - first))

    with arithmetic():
        return _concatenate([run_round(first) for first in range(0, task.datasets, size)])


def _run_blocks(plan: Plan, task: Task) -> tuple[Solution, Task]:
    if (mesh := _usable_mesh(plan, task, 1)) is not None:
        return _run_on_mesh(plan, task, mesh), task.map_datasets(np.array)
    count, (chunk, block) = task.datasets, chunk_and_block(plan, task)
    share = round_up(math.ceil(count / round_up(math.ceil(count / block), devices.CORES)), chunk)
    solve = solver(plan, _effort(plan, task), chunk, _row_shapes(task, 1))
    firsts = range(0, count, share)
    copy = task.map_datasets(lambda stack: _room(stack, firsts[-1] + block))

    def run_block(first: int) -> Solution:
        last = min(first + share, count)

        def filled(room: np.ndarray, stack: np.ndarray) -> np.ndarray:
            if room.flags.writeable:
                room[first:last] = stack[first:last]
                room[last : round_up(last, chunk)] = stack[-1]
            return room[first : first + block]

        with arithmetic():
            solution = solve(copy.map_datasets(filled, task), last - first)
            return _to_numpy(solution, slice(last - first))

    is_shared = len(firsts) > 1 and not hazards.calls_lapack(plan.model, task, 1)
    parts = list((devices.map_on_cores if is_shared else map)(run_block, firsts))
    return _concatenate(parts), copy.map_datasets(lambda room: room[:count])


def chunk_and_block(plan: Plan, task: Task) -> tuple[int, int]:
    """How many datasets to solve at once, and in one call. Few sizes mean few compilations."""
    values = _values(task) // task.datasets
    parameters = Layout.of(plan.model, task.known).size
    if plan.job is not None:
        values *= 2 * parameters  # an interval's ends are sought side by side
    elif isinstance(plan.model, Mixture):
        values *= plan.model.searches
    values += (
        parameters * (32 if plan.hessian_free else parameters + values // 16)
        + plan.path_length // 4
    )

    def holding(total: int) -> int:
        return 1 << max((total // values).bit_length() - 1, 0)

    if jax.default_backend() == "cpu":
        few = task.datasets <= 32 or _effort(plan, task) is not Effort.FULL
        # A search that can run to a limit may take many times the usual steps.
        uneven = isinstance(plan.model, Family) and any(
            isinstance(ending, Limit) for ending in plan.model.endings
        )
        chunk = min(holding(CPU_CHUNK_VALUES >> 3 * uneven), 16 if few else CPU_CHUNK_DATASETS)
        block = min(holding(CPU_BLOCK_VALUES), 16 * chunk)
        return 1 if hazards.calls_lapack(plan.model, task, 1) else chunk, block
    enough = 4 ** math.ceil(math.log(max(task.datasets, 256), 4))
    return (min(holding(ACCELERATOR_CHUNK_VALUES), enough),) * 2


def _effort(plan: Plan, task: Task) -> Effort:
    stands_for_more = isinstance(plan.model, Model) and not plan.model.has_observations
    if _values(task) > SMALL_JOB_VALUES or stands_for_more:
        return Effort.FULL
    return Effort.QUICK if plan.job is None else Effort.BRISK


def _row_shapes(task: Task, batch_axes: int) -> tuple[Any, ...]:
    return tuple(leaf.shape[batch_axes:] for leaf in jax.tree.leaves(task.sample))


def _values(task: Task) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(task.sample))


def run_each(plan: Plan, tasks: Sequence[Task | str], parameters: int) -> Any:
    """Solve datasets of any shapes, stacked by shape. A string stands for an unusable dataset."""
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, task in enumerate(tasks):
        groups[None if isinstance(task, str) else _shape(plan, task)].append(index)
    parts = [
        blank_solutions(plan, len(members), parameters, Status.INVALID_DATA)
        if shape is None
        else run_stacked(plan, _stack(plan, [tasks[index] for index in members]))[0]
        for shape, members in groups.items()
    ]
    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda array: array[order], _concatenate(parts))


def _to_numpy(solution: Solution, datasets: slice) -> Solution:
    return _without_idle_steps(jax.tree.map(lambda array: np.asarray(array)[datasets], solution))


def _without_idle_steps(solution: Any) -> Any:
    """With its path cut after the last step."""
    if not isinstance(solution, Solution) or solution.path is None:
        return solution
    steps = (slice(None),) * solution.steps.ndim + (slice(solution.steps.max() + 1),)
    return solution._replace(path=tuple(column[steps].copy() for column in solution.path))


def _shape(plan: Plan, task: Task) -> Any:
    if isinstance(plan.model, Family):
        return loose_length(len(task.sample.data)), task.sample.upper is None, *task.sample.per_row
    leaves, structure = jax.tree.flatten(task)
    return structure, *((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)


def _stack(plan: Plan, tasks: list[Any]) -> Task:
    if isinstance(plan.model, Family):
        tasks = [task._replace(sample=padded(task.sample, loose_length)) for task in tasks]
    return tasks[0].map_datasets(lambda *arrays: np.array(arrays), *tasks[1:])


def _room(stack: np.ndarray, count: int) -> np.ndarray:
    """Room for `count` datasets. What all of them share stays one row, and is filled in already."""
    shape = (count, *stack.shape[1:])
    if stack.strides[0] == 0:
        return np.broadcast_to(np.array(stack[0]), shape)
    return aligned(shape, stack.dtype)


def _concatenate(parts: list[Solution]) -> Solution:
    """Join batches. Shorter paths repeat their last step."""
    if isinstance(parts[0], Solution) and parts[0].path is not None:
        steps = np.arange(max(part.path[0].shape[1] for part in parts))
        parts = [
            part._replace(path=tuple(column.take(steps, 1, mode="clip") for column in part.path))
            for part in parts
        ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def blank_solutions(plan: Plan, count: int, parameters: int, status: Status) -> Solution:
    def nan(*shape: int) -> np.ndarray:
        return np.full((count, *shape), np.nan)

    return Solution(
        theta=nan(parameters),
        cov=nan(0, 0) if plan.hessian_free else nan(parameters, parameters),
        loglik=nan(),
        n_obs=np.zeros(count),
        status=np.full(count, status.value),
        heading=np.zeros((count, parameters), int),
        steps=np.zeros(count, int),
        distance=nan(),
        path=(nan(1, parameters), nan(1), nan(1)) if plan.path_length else None,
        ending=np.zeros(count, int),
        extra=nan(plan.extras),
    )
