"""Derivatives that are taken forwards, row by row, whichever way the caller asks for them.

Backwards, a branch that `where` discards can still turn the gradient to NaN, and a loop stores
every turn. Forwards neither happens, and with a few parameters it costs no more.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def forward(
    function: Callable[..., Array], names: Iterable[str], params: Mapping[str, Any], *rows: Any
) -> Array:
    """`function(params, *rows)`, which broadcasts, differentiable in the named parameters only."""
    moving = {name: jnp.asarray(params[name], float) for name in names}
    return _derivatives(function, 0, moving, (dict(params), *rows))[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=[0, 1])
def _derivatives(function: Any, order: int, moving: dict[str, Array], rest: Any) -> list[Array]:
    """The value and each derivative up to `order`, with an axis in front for each parameter."""

    def chain(axes: Array, offsets: Array) -> list[Array]:
        """The value, its slope along the first axis, that slope's along the second, and so on."""
        if not len(axes):
            moved = {name: moving[name] + offsets[i] for i, name in enumerate(sorted(moving))}
            return [function(rest[0] | moved, *rest[1:])]
        lower, slopes = jax.jvp(functools.partial(chain, axes[:-1]), [offsets], [axes[-1]])
        return [*lower, slopes[-1]]

    # One entry at a time. With all of them in one array, XLA takes five times as long to compile.
    count = len(moving)
    entries = list(itertools.combinations_with_replacement(range(count), order))
    axes = np.eye(count)[np.array(entries, int)]
    chains = lax.map(lambda axes: chain(axes, jnp.zeros(count)), axes)

    def places(rank: int) -> np.ndarray:
        whole = [(*sorted(i), *[count - 1] * (order - rank)) for i in np.ndindex((count,) * rank)]
        return np.reshape([entries.index(entry) for entry in whole], (count,) * rank)

    return [
        jnp.stack([found[p] for p in places(rank).ravel()]).reshape((count,) * rank + found.shape[1:])
        for rank, found in enumerate(chains)
    ]


@_derivatives.defjvp
def _(function: Any, order: int, primals: Any, tangents: Any) -> Any:
    found, moves = _derivatives(function, order + 1, *primals), jax.tree.leaves(tangents[0])
    return found[:-1], [sum(d[i] * move for i, move in enumerate(moves)) for d in found[1:]]
