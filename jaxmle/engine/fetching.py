"""A compiled function's results, fetched as one array, since each array has a fixed cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclass
class _Packed:
    numbers: Any
    structure: Any = field(metadata={"static": True})
    places: tuple[Any, ...] = field(metadata={"static": True})


class Fetching:
    """`compile(function)`, with NumPy results. They must all be numbers that float64 can hold."""

    def __init__(self, function: Callable[[Any], Any], compile: Callable[..., Any]) -> None:
        self.compiled = compile(lambda argument: _packed(function(argument)))
        self.has_run = False

    def __call__(self, argument: Any) -> Any:
        packed = self.compiled(argument)
        numbers, self.has_run = np.asarray(packed.numbers), True
        return packed.structure.unflatten(
            numbers[first:last].astype(dtype).reshape(shape)
            for first, last, shape, dtype in packed.places
        )


def _packed(tree: Any) -> _Packed:
    leaves, structure = jax.tree.flatten(tree)
    arrays, places, first = list(map(jnp.asarray, leaves)), [], 0
    for array in arrays:
        places.append((first, first + array.size, array.shape, array.dtype))
        first += array.size
    return _Packed(
        jnp.concatenate([a.ravel() for a in arrays], dtype=float), structure, tuple(places)
    )
