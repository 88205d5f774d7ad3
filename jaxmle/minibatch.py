"""Descent on random rows, finished on all of them, which are read a chunk at a time."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxmle.data.arrays import as_tree
from jaxmle.data.rules import enforce
from jaxmle.data.sample import Sample
from jaxmle.engine import large
from jaxmle.engine.compiled import SOLVERS_KEPT, solver_key
from jaxmle.engine.custom import observations
from jaxmle.engine.layout import Layout
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import pose
from jaxmle.engine.problem import Problem
from jaxmle.engine.run import run_one
from jaxmle.engine.search import Solution
from jaxmle.engine.task import Plan, Task, data_rules
from jaxmle.errors import DataError
from jaxmle.model import Model
from jaxmle.precision import arithmetic, is_transformed
from jaxmle.request import checked

DEFAULT_STEPS = 1_000
PILOT_ROWS = 2_048
CHUNK_VALUES = 2**19

_OPEN: dict[int, Callable[[int], Sample]] = {}
"""For each fit under way, what reads its chunks. Compiled programs hold no data, only a key."""
_KEYS = itertools.count()


def settings(optimizer: Any, max_steps: Any, missing: str) -> tuple[Any, Any]:
    """The optimiser and the number of its steps."""
    if is_transformed():
        raise TypeError("batch_size works outside jax.jit, jax.vmap and jax.grad.")
    if missing == "drop":
        raise ValueError('batch_size cannot go with missing="drop". Remove those rows first.')
    return optimizer or optax.adam(0.05), DEFAULT_STEPS if max_steps is None else max_steps


def run(plan: Plan, task: Task, batch_size: int) -> Solution:
    """`plan.optimizer` takes `task.max_steps` steps, and the default method goes on from there."""
    model, final = plan.model, Plan.default(plan.model, task.known)
    task = _checked_in_chunks(model, task) if isinstance(model, Model) else checked(plan, task)
    theta, thetas, losses = _descend(plan, task, min(batch_size, task.sample.length))
    init = Layout.of(model, task.known).unflatten(theta)
    finish = task._replace(init=init, max_steps=task.by_default(final).max_steps)
    final = final._replace(optimizer=final.optimizer or newton())
    final = final._replace(path_length=plan.path_length and int(finish.max_steps) + 1)
    found = _finished(final, finish)
    if found.steps == 0 and not np.isfinite(found.loglik):  # rows that it never met rule it out
        found = _finished(final, finish._replace(init=task.init))
    path = found.path
    if path is not None:
        earlier = thetas, -found.n_obs * losses, np.full(len(losses), np.nan)
        path = tuple(map(np.concatenate, zip(earlier, path, strict=True)))
    return found._replace(steps=np.asarray(found.steps + task.max_steps), path=path)


def _rows(sample: Sample, picked: Any) -> Sample:
    """Some rows, read into memory and converted."""
    part = sample.map_rows(lambda column: column[picked], sample.length)
    return part._replace(data=as_tree(part.data))


def _chunk_length(sample: Sample) -> int:
    width = sum(leaf.size for leaf in jax.tree.leaves(sample)) / sample.length
    return min(max(int(CHUNK_VALUES / width), 1), sample.length)


def _checked_in_chunks(model: Model, task: Task) -> Task:
    """With no weight on the rows that the model does not count."""
    sample, length, masks = task.sample, _chunk_length(task.sample), []
    if sample.weights is not None and (
        len(sample.weights) != sample.length or not sample.weights.any()
    ):
        raise DataError("The weights must have one value for each row, and not all be zero.")
    for first in range(0, sample.length, length):
        rows = range(first, min(first + length, sample.length))
        part = task._replace(sample=_rows(sample, slice(rows.start, rows.stop)))
        with arithmetic():
            if not first and observations(model, part) != len(rows):
                raise DataError(
                    "batch_size needs log_prob to give one value for each row of the data."
                )
            masks.append(model.counted(part.sample.data))
        enforce(data_rules(model, part), part.known | part.sample.quoted(), rows)
    if masks[0] is None:
        return task
    weights = np.concatenate(masks) * (1.0 if sample.weights is None else sample.weights)
    return task._replace(sample=sample._replace(weights=weights))


def _descend(plan: Plan, task: Task, batch_size: int) -> tuple[np.ndarray, Any, Any]:
    """The best point by the loss of a pilot sample, and each step's parameters and loss."""
    sample, rng = task.sample, np.random.default_rng(0)

    def drawn(*shape: int) -> Task:
        # In order, so that a mapped file is read from front to back.
        picked = np.sort(rng.integers(sample.length, size=shape), axis=-1)
        return task._replace(sample=_rows(sample, picked))

    pilot, count = drawn(max(batch_size, PILOT_ROWS)), int(task.max_steps)
    together = int(np.clip(_chunk_length(sample) // batch_size, 1, 100))
    begin, advance = _steppers(solver_key(plan._replace(path_length=0)))
    is_row = sample.map_rows(lambda _: True, sample.length)
    axes = tuple(leaf is True for leaf in jax.tree.leaves(is_row))
    with arithmetic():
        state, (best, lowest) = begin(pilot)
        thetas, losses = [np.zeros((0, len(best)))], [np.zeros(0)]
        for first in range(0, count, together):
            batches = drawn(together, batch_size).sample
            state, (theta, loss), path = advance(pilot, state, batches, count - first, axes)
            best, lowest = (theta, loss) if loss < lowest else (best, lowest)
            if plan.path_length:
                thetas.append(path[0][: count - first])
                losses.append(path[1][: count - first])
        return np.asarray(best), np.concatenate(thetas), np.concatenate(losses)


@functools.lru_cache(SOLVERS_KEPT)
def _steppers(key: Any) -> tuple[Any, Any]:
    plan: Plan = key.plan
    assert plan.optimizer is not None
    optimizer = optax.with_extra_args_support(plan.optimizer)

    def posed(task: Task) -> tuple[Problem, Layout]:
        layout = Layout.of(plan.model, task.known)
        return pose(plan, task).problem._replace(limits=layout.raw.limits(task.bounds)), layout

    def begin(pilot: Task) -> Any:
        problem, layout = posed(pilot)
        start = layout.raw.flatten(
            layout.raw.unflatten(problem.start[0]) | layout.parted(pilot.init)
        )
        product = large.expansion(problem, start)[2]
        scale = large.scaled(problem, start, product, large.first_scale(problem, start))
        origin = jnp.zeros_like(start)
        return (start, scale, origin, optimizer.init(origin)), (
            layout.natural(start),
            problem.loss(start),
        )

    def advance(pilot: Task, state: Any, batches: Sample, left: Array, axes: Any) -> Any:
        (start, scale, *progress), (problem, layout) = state, posed(pilot)
        leaves, structure = jax.tree.flatten(batches)

        def theta(position: Array) -> Array:
            return problem.limits.move(start, scale * position)

        def step(before: Any, index: Array) -> Any:
            batch = jax.tree.unflatten(
                structure,
                [a[index] if is_row else a for a, is_row in zip(leaves, axes, strict=True)],
            )

            def loss(position: Array, **_: Any) -> Array:
                return posed(pilot._replace(sample=batch))[0].loss(theta(position))

            position, memory = before
            value, gradient = jax.value_and_grad(loss)(position)
            move, memory = optimizer.update(
                gradient, memory, position, value=value, grad=gradient, value_fn=loss
            )
            goes = (index < left) & jnp.isfinite(value + move.sum())
            after = jax.tree.map(
                functools.partial(jnp.where, goes), [position + move, memory], before
            )
            return after, (layout.natural(theta(position)), value)

        progress, path = lax.scan(step, progress, jnp.arange(len(leaves[axes.index(True)])))
        reached = theta(progress[0])
        # On a limit, a start would be refused.
        loss = jnp.where(jnp.any(problem.limits.side(reached) != 0), jnp.inf, problem.loss(reached))
        return (start, scale, *progress), (layout.natural(reached), loss), path

    return jax.jit(begin), jax.jit(advance, static_argnums=4)


def _finished(plan: Plan, task: Task) -> Solution:
    if not isinstance(plan.model, Model):
        return run_one(plan, task)
    sample, length = task.sample, _chunk_length(task.sample)
    firsts = np.arange(0, sample.length, length)
    sizes = np.diff(firsts, append=sample.length).astype(float)
    totals = sizes if sample.weights is None else np.add.reduceat(sample.weights, firsts)

    def read(index: int) -> Sample:
        """The last chunk overlaps the one before, with no weight on the rows that they share."""
        first = min(firsts[index], sample.length - length)
        part = _rows(sample, slice(first, first + length))
        is_new = np.arange(first, first + length) >= firsts[index]
        weights = is_new * (1.0 if part.weights is None else part.weights)
        return part._replace(weights=weights / (totals[index] or 1))

    leaves, structure = jax.tree.flatten(read(0))
    model = _chunked(
        plan.model,
        structure,
        tuple((leaf.shape, leaf.dtype) for leaf in leaves),
        tuple(sample.per_row),
    )
    key = next(_KEYS)
    _OPEN[key] = read
    try:
        chunks = Sample(np.c_[np.full(len(firsts), key), np.arange(len(firsts))], totals, {})
        return run_one(plan._replace(model=model), task._replace(sample=chunks))
    finally:
        del _OPEN[key]


@functools.lru_cache(SOLVERS_KEPT)
def _chunked(model: Model, structure: Any, kinds: Any, per_row: tuple[str, ...]) -> Model:
    """The same model, with each chunk as one observation of great weight."""

    # A callback runs in a thread where x64 is off, so its arrays travel as bytes.
    def fetch(place: Any) -> list[np.ndarray]:
        key, index = np.asarray(place).tolist()
        leaves = jax.tree.leaves(_OPEN[key](index))
        return [
            np.ascontiguousarray(leaf).reshape(*leaf.shape, 1).view(np.uint8) for leaf in leaves
        ]

    @jax.checkpoint
    def mean(params: Any, place: Array) -> Array:
        shapes = [
            jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8) for shape, dtype in kinds
        ]
        raw = jax.pure_callback(fetch, shapes, place.astype(np.int32))
        leaves = (
            a[..., 0] > 0 if dtype.kind == "b" else lax.bitcast_convert_type(a, dtype)
            for a, (_, dtype) in zip(raw, kinds, strict=True)
        )
        part = jax.tree.unflatten(structure, leaves)
        terms = jnp.ravel(model.log_prob(params | part.per_row, part.data))
        return jnp.sum(jnp.where(part.weights > 0, part.weights * terms, 0.0))

    params = {name: c for name, c in model.params.items() if name not in per_row}
    chunked = Model(lambda params, places: lax.map(functools.partial(mean, params), places), params)
    chunked.has_observations = False
    return chunked
