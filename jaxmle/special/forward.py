"""Derivatives that are taken forwards, row by row, whichever way the caller asks for them.

Backwards, a branch that `where` discards can still turn the gradient to NaN, a loop stores every
turn, and a loop of unknown length has no derivative. Forwards none of that happens, and with a
few parameters it costs no more.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

Entry = tuple[int, ...]
"""A partial derivative, as the sorted positions of its arguments. () is the value."""


def forward(
    function: Callable[..., Array], names: Iterable[str], params: Mapping[str, Any], *rows: Any
) -> Array:
    """`function(params, *rows)`, differentiable in the rows and the named parameters.

    Each result may depend only on the elements that broadcast to it. A row may be None.
    """
    names, (columns, structure) = list(names), jax.tree.flatten(rows)

    def of_values(values: list[Array], params: Any) -> Array:
        moved = params | dict(zip(names, values, strict=False))
        return function(moved, *jax.tree.unflatten(structure, values[len(names) :]))

    evaluate = functools.partial(_by_offsets, _together, of_values)
    return with_partials(evaluate, [*map(params.get, names), *columns], (dict(params),))


def forward_in_turn(function: Callable[..., Array], values: Iterable[Any], *rest: Any) -> Array:
    """`function(values, *rest)`, differentiable in the values only, for a long formula.

    Its derivatives are taken one at a time by the same code, which compiles five times as fast.
    """
    return with_partials(functools.partial(_by_offsets, _in_turn, function), values, rest)


def row_partials(
    function: Callable[[list[Array]], Array], entries: tuple[Entry, ...], values: list[Array]
) -> dict[Entry, Array]:
    """Those partial derivatives of an elementwise `function(values)`, for a short formula.

    Each is traced by itself, so that no row pays for a term whose factor is zero.
    """

    def chain(entry: Entry, values: list[Array]) -> list[Array]:
        if not entry:
            return [function(values)]
        i = entry[-1]
        lower, slopes = jax.jvp(
            lambda value: chain(entry[:-1], [*values[:i], value, *values[i + 1 :]]),
            [values[i]],
            [jnp.ones_like(values[i])],
        )
        return [*lower, slopes[-1]]

    chains = {end: chain(end, values) for end in _longest(entries)}
    return {end[:n]: found for end in chains for n, found in enumerate(chains[end])}


def with_partials(evaluate: Any, values: Iterable[Any], rest: Any) -> Array:
    """A value, whose derivatives in `values` are what `evaluate(entries, values, rest)` gives."""
    return _partials(evaluate, ((),), [jnp.asarray(value, float) for value in values], rest)[()]


@functools.partial(jax.custom_jvp, nondiff_argnums=[0, 1])
def _partials(
    evaluate: Any, entries: tuple[Entry, ...], values: list[Array], rest: Any
) -> dict[Entry, Array]:
    return evaluate(entries, values, rest)


@functools.partial(_partials.defjvp, symbolic_zeros=True)
def _(evaluate: Any, entries: Any, primals: Any, tangents: Any) -> Any:
    moves = {i: move for i, move in enumerate(tangents[0]) if not isinstance(move, SymbolicZero)}
    further = {(entry, i): tuple(sorted([*entry, i])) for entry in entries for i in moves}
    found = _partials(evaluate, tuple(sorted({*entries, *further.values()})), *primals)
    slopes = {
        entry: sum(
            (found[further[entry, i]] * moves[i] for i in moves), jnp.zeros_like(found[entry])
        )
        for entry in entries
    }
    return {entry: found[entry] for entry in entries}, slopes


def _by_offsets(
    method: Any, function: Any, entries: tuple[Entry, ...], values: list[Array], rest: Any
) -> dict[Entry, Array]:
    moving = sorted({position for entry in entries for position in entry})

    def at(offsets: list[Array]) -> Array:
        moves = dict(zip(moving, offsets, strict=True))
        return function([v + moves[i] if i in moves else v for i, v in enumerate(values)], *rest)

    if not moving:
        return {(): at([])}
    wanted = [tuple(map(moving.index, entry)) for entry in entries]
    found = method(at, len(moving), wanted)
    return {entry: found[key] for entry, key in zip(entries, wanted, strict=True)}


def _together(function: Any, count: int, entries: list[Entry]) -> dict[Entry, Array]:
    """Each order from one linearisation of those below it, so that they share their work."""

    def up_to(order: int, offsets: list[Array]) -> dict[Entry, Array]:
        if not order:
            return {(): function(offsets)}
        found, change = jax.linearize(functools.partial(up_to, order - 1), offsets)
        for i, axis in enumerate(np.eye(count)):
            slopes = change(list(axis)).items()
            found = {(*key, i): slope for key, slope in slopes if key[-1:] <= (i,)} | found
        return found

    return up_to(max(map(len, entries)), [jnp.zeros(())] * count)


def _in_turn(function: Any, count: int, entries: list[Entry]) -> dict[Entry, Array]:
    def chain(axes: Array, offsets: Array) -> list[Array]:
        """The value, its slope along the first axis, that slope's along the second, and so on."""
        if not len(axes):
            return [function(list(offsets))]
        lower, slopes = jax.jvp(functools.partial(chain, axes[:-1]), [offsets], [axes[-1]])
        return [*lower, slopes[-1]]

    order = max(map(len, entries))
    ends = _longest(entries)
    axes = np.eye(count)[np.array([end + end[-1:] * (order - len(end)) for end in ends])]
    chains = lax.map(lambda axes: chain(axes, jnp.zeros(count)), axes)
    return {end[:n]: chains[n][i] for i, end in enumerate(ends) for n in range(len(end) + 1)}


def _longest(entries: Sequence[Entry]) -> list[Entry]:
    """Those that are not met on the way to another."""
    return [e for e in entries if not any(e == other[: len(e)] != other for other in entries)]
