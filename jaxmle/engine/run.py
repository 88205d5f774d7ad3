"""Running the solver on NumPy arrays: one dataset, a stacked batch, or datasets of any lengths."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import arithmetic, solver
from jaxmle.engine.solve import Solution
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family
from jaxmle.status import Status

# A block of datasets is solved in one call. On a CPU it should stay in the cache, and hold up few
# others when one of its datasets is slow. An accelerator wants far more work at once.
CPU_BLOCK_VALUES, CPU_BLOCK_DATASETS = 2**17, 2**10
ACCELERATOR_BLOCK_VALUES = 2**24


def run_one(plan: Plan, task: Task) -> Solution:
    """The result is traced only if a custom model closes over the caller's tracers."""
    if isinstance(plan.model, Family):
        task = task._replace(sample=_padded(task.sample))
    with arithmetic():
        return solver(plan, batched=False)(task)


def run_stacked(plan: Plan, task: Task) -> Solution:
    """Solve datasets of one shape, a block at a time, with a thread for each core."""
    count = len(jax.tree.leaves(task.sample)[0])
    if isinstance(plan.model, Family) and task.sample.data.size < CPU_BLOCK_VALUES:
        task = task._replace(sample=_padded(task.sample))
    values = sum(leaf.size for leaf in jax.tree.leaves(task.sample)) // count
    size = _block_size(count, values + plan.path_length // 4)
    solve, device = solver(plan, batched=True), jax.config.jax_default_device

    def run_block(first: int) -> Solution:
        # Every block has one shape, and so one compilation: the last repeats a dataset.
        whole = first + size <= count
        rows = (
            slice(first, first + size)
            if whole
            else np.arange(first, first + size).clip(0, count - 1)
        )
        block = task.map_datasets(lambda array: array[rows])
        with arithmetic(), jax.default_device(device):
            solution = solve(block)
        return to_numpy(solution, slice(count - first))

    firsts = range(0, count, size)
    if len(firsts) == 1:
        return run_block(0)
    with ThreadPoolExecutor(min(len(firsts), _cores())) as pool:
        return _concatenate(list(pool.map(run_block, firsts)))


def run_each(plan: Plan, tasks: Sequence[Task | str], parameters: int) -> Solution:
    """Solve datasets of any shapes, stacked by shape. A string stands for an unusable dataset."""
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, task in enumerate(tasks):
        groups[None if isinstance(task, str) else _shape(plan, task)].append(index)
    parts = [
        _invalid(len(members), parameters, bool(plan.path_length))
        if shape is None
        else run_stacked(plan, _stack(plan, [tasks[index] for index in members]))
        for shape, members in groups.items()
    ]
    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda array: array[order], _concatenate(parts))


def to_numpy(solution: Solution, datasets: Any = ...) -> Solution:
    """Fetch the `datasets` of a solution, with its path cut after the last step."""
    solution = jax.tree.map(lambda array: np.asarray(array)[datasets], solution)
    if solution.path is None:
        return solution
    steps = (slice(None),) * solution.steps.ndim + (slice(solution.steps.max() + 1),)
    return solution._replace(path=tuple(column[steps].copy() for column in solution.path))


def padded_length(length: int) -> int:
    """The next of a few lengths, so that a new length seldom means a new compilation.

    The steps are wide where padding costs microseconds, and narrow where it would cost more.
    """
    bits = max(length - 1, 31).bit_length()
    if bits <= 13:
        return 1 << (bits | 1)
    step = 1 << (bits - (1 if bits <= 16 else 3))
    return -(-length // step) * step


def _padded(sample: Sample) -> Sample:
    """A family's sample, lengthened with rows of zero weight.

    A custom model is never padded: its rows may depend on each other, as in a time series.
    """
    *batch, length = sample.data.shape
    spare = np.zeros((*batch, padded_length(length) - length))
    if not spare.size and sample.weights is not None:
        return sample
    weights = np.ones(sample.data.shape) if sample.weights is None else sample.weights
    return jax.tree.map(
        lambda array: np.concatenate([array, spare], axis=-1), sample._replace(weights=weights)
    )


def _shape(plan: Plan, task: Task) -> Any:
    if isinstance(plan.model, Family):
        return padded_length(len(task.sample.data)), *task.sample.per_row
    leaves, structure = jax.tree.flatten(task)
    return structure, *((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)


def _stack(plan: Plan, tasks: list[Any]) -> Task:
    if isinstance(plan.model, Family):
        tasks = [task._replace(sample=_padded(task.sample)) for task in tasks]
    return tasks[0].map_datasets(lambda *arrays: np.array(arrays), *tasks[1:])


def _block_size(count: int, values_each: int) -> int:
    """A power of two; for a small batch, of four, so that few sizes are ever compiled."""
    if jax.default_backend() == "cpu":
        most = min(CPU_BLOCK_VALUES // values_each, CPU_BLOCK_DATASETS)
    else:
        most = ACCELERATOR_BLOCK_VALUES // values_each
    enough = 1 << 2 * ((max(count - 1, 15).bit_length() + 1) // 2)
    return min(1 << max(most.bit_length() - 1, 0), enough)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _concatenate(parts: list[Solution]) -> Solution:
    """Join batches. Shorter paths repeat their last step."""
    if parts[0].path is not None:
        steps = np.arange(max(part.path[0].shape[1] for part in parts))
        parts = [
            part._replace(path=tuple(column.take(steps, 1, mode="clip") for column in part.path))
            for part in parts
        ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _invalid(count: int, parameters: int, traced: bool) -> Solution:
    def nan(*shape: int) -> np.ndarray:
        return np.full((count, *shape), np.nan)

    return Solution(
        theta=nan(parameters),
        cov=nan(parameters, parameters),
        loglik=nan(),
        n_obs=np.zeros(count),
        status=np.full(count, Status.INVALID_DATA.value),
        heading=np.zeros((count, parameters), int),
        steps=np.zeros(count, int),
        distance=nan(),
        path=(nan(1, parameters), nan(1), nan(1)) if traced else None,
    )
