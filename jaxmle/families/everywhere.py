"""A family's density, tails and quantiles for any argument, in its support or not."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmle.families.family import Family
from jaxmle.model import Params
from jaxmle.special import Pair


def log_density(family: Family, params: Params, x: Array) -> Array:
    low, high = family.ends(params)
    value = family.log_prob(params, x)
    outside = (x < low) | (x > high) | jnp.isinf(x)
    if family.discrete:
        outside |= x != jnp.floor(x)
    else:
        # Between the ends, a formula fails only by overflowing where the density vanishes.
        ends = [_beside(family, params, low, 1), _beside(family, params, high, -1)]
        value = jnp.where(
            jnp.isnan(value), jnp.select([x == low, x == high], ends, -jnp.inf), value
        )
    return _defined(params, x, jnp.where(outside, -jnp.inf, value))


def _beside(family: Family, params: Params, end: Array, inward: int) -> Array:
    """The log density's limit at an end of the support, from its trend on the way there."""
    step = inward * jnp.maximum(2**-50 * jnp.abs(end), 1e-290)
    near, nearer = (family.log_prob(params, end + times * step) for times in (4, 1))
    return jnp.where(
        jnp.abs(nearer - near) < 1e-11, nearer, jnp.where(nearer > near, 1, -1) * jnp.inf
    )


def log_tails(family: Family, params: Params, x: Array) -> Pair:
    low, high = family.ends(params)
    x = jnp.floor(x) if family.discrete else x
    lower, upper = family.log_tails(params, x)
    below, above = (x < low) | ((x == low) & (not family.discrete)), x >= high
    return (
        _defined(params, x, jnp.select([above, below], [0.0, -jnp.inf], lower)),
        _defined(params, x, jnp.select([above, below], [-jnp.inf, 0.0], upper)),
    )


def quantile(family: Family, params: Params, q: Array) -> Array:
    low, high = family.ends(params)
    inside = (q > 0) & (q < 1)
    found = family.quantile(params, jnp.where(inside, q, 0.5))
    cases = [inside, q == 0, q == 1]
    return _defined(params, q, jnp.select(cases, [jnp.clip(found, low, high), low, high], jnp.nan))


def _defined(params: Params, x: Array, value: Array) -> Array:
    for argument in [x, *params.values()]:
        value = jnp.where(jnp.isnan(argument), jnp.nan, value)
    return value


FUNCTIONS: dict[str, Callable[[Family, Params, Array], Array]] = {
    "logpdf": log_density,
    "logcdf": lambda *arguments: log_tails(*arguments)[0],
    "logsf": lambda *arguments: log_tails(*arguments)[1],
    "quantile": quantile,
}
