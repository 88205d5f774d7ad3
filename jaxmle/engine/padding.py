"""A family's rows, brought to one of a few lengths so that new data seldom means a compilation."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmle.data.parts import merged, split
from jaxmle.data.sample import Sample
from jaxmle.engine.task import Plan, Task
from jaxmle.families.family import Family

SMALL_JOB_VALUES = 2**13


def padded_length(length: int, wide_up_to: int = 2**9) -> int:
    """The steps are wide where padding costs microseconds, and narrow where it would cost more."""
    bits = max(length - 1, 31).bit_length()
    if length <= wide_up_to:
        return 1 << (bits | 1)
    return round_up(length, 1 << (bits - (0 if bits <= 13 else 1 if bits <= 16 else 3)))


def loose_length(length: int) -> int:
    """For a batch of many lengths, whose first call compiles for each of them."""
    return padded_length(length, SMALL_JOB_VALUES)


def snug_length(length: int) -> int:
    """For a large batch, where padding costs more than another compilation would."""
    return round_up(length, 1 << max(length.bit_length() - 2, 0))


def in_parts(
    plan: Plan, task: Task, lengths: Callable[[int], int], is_checked: bool = False
) -> Task:
    """The task with its rows sorted by kind and merged, so that each pays for what it needs."""
    assert isinstance(plan.model, Family)
    given = {name: task.fixed[name][..., None] for name in plan.model.given if name in task.fixed}
    with np.errstate(invalid="ignore"):
        parts = split(
            plan.model.domain(given | task.sample.per_row),
            task.sample,
            plan.drop_missing,
            is_checked,
        )
    compact = parts.map(lambda part: merged(part, lengths))
    return task._replace(sample=replace(compact, merged=True) if compact.present else parts)


def padded(sample: Sample, lengths: Callable[[int], int] = padded_length) -> Sample:
    """Lengthened with rows of zero weight. Unless it has weights, the result is a copy.

    A custom model is never padded: its rows may depend on each other, as in a time series.
    """
    *batch, length = sample.data.shape
    shape = (*batch, lengths(length))
    if sample.window is not None:
        low, high = (np.broadcast_to(end, sample.data.shape) for end in sample.window)
        sample = sample._replace(window=(low, high))
    if shape[-1] == length and sample.weights is not None:
        return sample

    def lengthened(array: np.ndarray) -> np.ndarray:
        room = aligned(shape, array.dtype)
        room[..., :length], room[..., length:] = array, array[..., :1]
        return room

    # Short datasets share a compilation with weighted ones.
    is_flags = sample.weights is None and length > SMALL_JOB_VALUES
    weights = aligned(shape, np.dtype(bool if is_flags else float))
    weights[..., :length] = 1 if sample.weights is None else sample.weights
    weights[..., length:] = 0
    return jax.tree.map(lengthened, sample._replace(weights=None))._replace(weights=weights)


def tallied(plan: Plan, sample: Sample) -> Sample | None:
    """Many plain counts as the frequencies of 0, 1, 2 and so on, if that halves the rows."""
    x, is_plain = sample.data, sample.weights is None and not sample.per_row
    # A closed form reads the rows only once, and a job may need each of them.
    is_searched = plan.optimizer is not None and plan.job is None
    is_discrete = isinstance(plan.model, Family) and plan.model.discrete
    if not (is_plain and is_searched and is_discrete) or x.size <= SMALL_JOB_VALUES:
        return None
    *batch, length = x.shape
    if not 0 <= x.min() <= (most := x.max()) < length:
        return None
    rows, counts = padded_length(int(most) + 1), x.astype(np.intp)
    if 2 * rows > length or np.any(counts != x):
        return None
    size = math.prod(batch) * rows
    counts += np.arange(0, size, rows).reshape(*batch, 1)
    weights = np.bincount(counts.ravel(), minlength=size).reshape(*batch, rows).astype(float)
    return Sample(np.arange(rows) + np.zeros_like(weights), weights, {})


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """An empty array that XLA reads in place, unless it is so small that a copy is cheaper."""
    if math.prod(shape) <= SMALL_JOB_VALUES:
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step
