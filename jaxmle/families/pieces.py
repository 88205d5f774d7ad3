"""A family's functions as pieces of a user's likelihood, with derivatives safe under `where`."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.data.arrays import as_array
from jaxmle.errors import require_known
from jaxmle.families.everywhere import log_density, log_tail
from jaxmle.precision import arithmetic, is_transformed
from jaxmle.special.forward import forward

if TYPE_CHECKING:
    from jaxmle.families.family import Family

density = functools.partial(log_density, at_ends=False)
lower_tail = functools.partial(log_tail, upper=False)
upper_tail = functools.partial(log_tail, upper=True)


def evaluate(family: Family, function: Any, x: Any, params: dict[str, Any]) -> Any:
    names = [*family.params, *family.given]
    for name in params:
        require_known(name, names, f"parameter of the {family.name} family")
    if missing := [name for name in names if name not in params]:
        raise TypeError(f"The {family.name} family needs a value for {', '.join(missing)}.")
    x, params = as_array(x, "values"), {name: as_array(params[name], name) for name in names}
    transformed = is_transformed()
    with arithmetic():
        # A copy, since its attributes are compiled in and the caller may reset them.
        found = _evaluated(copy.copy(family), function, x, params)
    return found if transformed else np.asarray(found)[()]


@functools.partial(jax.jit, static_argnums=[0, 1])
def _evaluated(family: Family, function: Any, x: Array, params: dict[str, Array]) -> Array:
    function, own = functools.partial(function, family), family.params
    if any(constraint.shape for constraint in own.values()):  # a mixture's are not row by row
        return function(params, x)

    def level_where_infinite(params: Any, x: Array) -> Array:
        value = function(params, x)
        return jnp.where(jnp.isfinite(value), value, jax.lax.stop_gradient(value))

    found = forward(level_where_infinite, own, params, x)
    for name, constraint in own.items():
        is_inside = (constraint.low <= params[name]) & (params[name] <= constraint.high)
        found = jnp.where(is_inside, found, jnp.nan)
    return found
