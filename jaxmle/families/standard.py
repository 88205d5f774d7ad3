"""The mean of a function of standardised values, with derivatives that cost few passes.

Left to itself, autodiff carries the location and the scale through every operation on every row.
But both act through z = (x - loc) / scale alone. So each row needs only derivatives in z, and those
in the location and scale are their means, times powers of z.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.data.rows import Rows
from jaxmle.model import Params
from jaxmle.special.forward import Entry, row_partials, with_partials

_STRETCH = 1  # its position among the values, after the shift and before the shapes


def standard_mean(
    function: Callable[[Params, Array], Array],
    shapes: Mapping[str, Array],
    rows: Rows,
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
) -> Array:
    """The mean of `function(shapes, (x - loc) / scale)`. It has no derivative in the rows."""

    def of_values(values: list[Array]) -> Array:
        return function(dict(zip(shapes, values[1:], strict=True)), values[0])

    # z is always the present z, stretched and then shifted.
    here = lax.stop_gradient((jnp.asarray(loc, float), jnp.asarray(scale, float)))
    values = [(here[0] - loc) / scale, here[1] / scale, *shapes.values()]
    return with_partials(functools.partial(_means, of_values), values, (rows, *here))


def _means(function: Any, entries: tuple[Entry, ...], values: list[Array], rest: Any) -> Any:
    rows, loc, scale = rest
    in_z = {entry: tuple(max(i - _STRETCH, 0) for i in entry) for entry in entries}

    def terms(x: Array) -> dict[Entry, Array]:
        z = (x - loc) * (1 / scale)
        found = row_partials(function, tuple(sorted({*in_z.values()})), [z, *values[2:]])
        return {
            entry: functools.reduce(jnp.multiply, [z] * entry.count(_STRETCH), found[in_z[entry]])
            for entry in entries
        }

    return rows.means(terms)
