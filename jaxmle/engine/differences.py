"""Second derivatives by differences of the gradient, for a function that JAX cannot give them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.constraints import Limits, spacing

STEP = 1e-5  # of the distance over which the loss bends
REFINEMENTS = 4


def has_second_derivative(loss: Callable[[Array], Array], size: int) -> bool:
    return is_forward(jax.grad(loss), size)


def is_forward(function: Callable[[Array], Any], size: int) -> bool:
    """Can JAX differentiate this forwards? It says not with several kinds of error."""
    point = jax.ShapeDtypeStruct((size,), float)
    try:
        traced = jax.make_jaxpr(lambda theta: jax.jvp(function, [theta], [theta]))(point)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return "custom_lin" not in str(traced)  # the mark of a `custom_vjp`, which fails only later


def with_differenced_hessian(
    loss: Callable[[Array], Array], limits: Limits, unit: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    gradient = jax.custom_jvp(jax.grad(loss))
    gradient.defjvps(lambda change, _, theta: _hessian(loss, limits, unit, theta) @ change)
    wrapped = jax.custom_jvp(lambda theta: loss(theta))
    wrapped.defjvp(lambda point, change: (wrapped(*point), gradient(*point) @ change[0]))
    return wrapped


def _hessian(loss: Callable[[Array], Array], limits: Limits, unit: Any, theta: Array) -> Array:
    longest = jnp.where(limits.bounded, STEP * limits.slope(theta), jnp.inf)

    def column(index: Array) -> Array:
        def refined(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
            length = jnp.maximum(jnp.minimum(state[0], longest[index]), spacing(theta[index]))
            ends = jnp.stack([theta.at[index].add(way * length) for way in (-1, 1)])
            found = jnp.diff(lax.map(jax.grad(loss), ends), axis=0)[0] / jnp.ptp(ends[:, index])
            better = jnp.where(found[index] == 0, length, STEP / jnp.sqrt(jnp.abs(found[index])))
            return jnp.where(jnp.isfinite(found[index]), better, length / 1e4), found

        return lax.fori_loop(0, REFINEMENTS, refined, (STEP * unit(theta)[index], 0 * theta))[1]

    columns = lax.map(column, jnp.arange(len(theta)))
    return (columns + columns.T) / 2
