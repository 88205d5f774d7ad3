"""Derivatives that are taken forwards, row by row, whichever way the caller asks for them.

Backwards, a branch that `where` discards can still turn the gradient to NaN, and a loop stores
every turn. Forwards neither happens, and with a few parameters it costs no more.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def forward(
    function: Callable[..., Array], names: Iterable[str], params: Mapping[str, Any], *rows: Any
) -> Array:
    """`function(params, *rows)`, which broadcasts, differentiable in the named parameters only."""
    moving = {name: jnp.asarray(params[name], float) for name in names}
    return _derivatives(function, 0, moving, (dict(params), *rows))[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=[0, 1])
def _derivatives(function: Any, order: int, moving: dict[str, Array], rest: Any) -> list[Array]:
    """The value and each derivative up to `order`, with an axis in front for each parameter."""

    def expansion(order: int, offsets: Array) -> list[Array]:
        if not order:
            moved = {name: moving[name] + offsets[i] for i, name in enumerate(sorted(moving))}
            return [function(rest[0] | moved, *rest[1:])]

        def along(axis: Array) -> tuple[list[Array], Array]:
            lower, slopes = jax.jvp(functools.partial(expansion, order - 1), [offsets], [axis])
            return lower, slopes[-1]

        lower, highest = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(moving)))
        return [*lower, highest]

    return expansion(order, jnp.zeros(len(moving)))


@_derivatives.defjvp
def _(function: Any, order: int, primals: Any, tangents: Any) -> Any:
    found, moves = _derivatives(function, order + 1, *primals), jax.tree.leaves(tangents[0])
    return found[:-1], [sum(d[i] * move for i, move in enumerate(moves)) for d in found[1:]]
