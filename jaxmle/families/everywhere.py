"""A family's density, tails and quantiles for any argument, in its support or not."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmle.data.arrays import namespace
from jaxmle.model import Model, Params
from jaxmle.special import Pair

if TYPE_CHECKING:
    from jaxmle.families.family import Family


def log_density(family: Family, params: Params, x: Array, at_ends: bool = True) -> Array:
    """Without `at_ends`, which costs four more evaluations, it may be NaN on an end."""
    (low, high), x = family.ends(params), family.fold(params, x)
    value = family.log_prob(params, x)
    outside = (x < low) | (x > high) | jnp.isinf(x)
    if family.discrete:
        outside |= x != jnp.floor(x)
    else:
        # Between the ends, a formula fails only by overflowing where the density vanishes.
        ends = [
            _beside(family, params, *end) if at_ends else value for end in [(low, 1), (high, -1)]
        ]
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
    """The log cdf and the log survival function."""
    low, high = family.ends(params)
    x = jnp.floor(x) if family.discrete else family.fold(params, x)
    lower, upper = family.log_tails(params, x)
    below, above = x < low if family.holds_low_end else x <= low, x >= high
    return (
        jnp.where(above, 0.0, jnp.where(below, -jnp.inf, lower)),
        jnp.where(above, -jnp.inf, jnp.where(below, 0.0, upper)),
    )


def log_tail(family: Family, params: Params, x: Array, upper: ArrayLike) -> Array:
    """The log cdf, or if `upper`, the log survival function."""
    return _defined(params, x, jnp.where(upper, *log_tails(family, params, x)[::-1]))


def quantile(family: Family, params: Params, q: Array) -> Array:
    low, high = family.ends(params)
    inside = (q > 0) & (q < 1)
    found = _root(family, dict(params), jnp.where(inside, q, 0.5))
    cases = [inside, q == 0, q == 1]
    return _defined(params, q, jnp.select(cases, [jnp.clip(found, low, high), low, high], jnp.nan))


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _root(family: Family, params: Params, q: Array) -> Array:
    return family.quantile(params, q)


@_root.defjvp
def _(family: Family, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A quantile may come from a search. It moves so as to keep its nearer tail at its share."""
    x = _root(family, *primals)
    if family.discrete:
        return x, jnp.zeros_like(x)
    params, q = primals

    def miss(params: Params, q: Array) -> Array:
        below, above = log_tails(family, params, x)
        return jnp.where(q <= 0.5, below - jnp.log(q), jnp.log1p(-q) - above)

    missed, change = jax.jvp(miss, primals, tangents)
    run = jnp.exp(
        jnp.where(q <= 0.5, *log_tails(family, params, x)) - log_density(family, params, x, False)
    )
    return x, jnp.where(jnp.abs(missed) < 1e-3, -run * change, 0.0)  # or else it is on a mass


def beside_limits(family: Family | Model, params: Params, infinity: float = 1e30) -> dict[str, Any]:
    """Parameters of 0 or infinity moved to where formulas hold, and give the limit's values."""

    def beside(value: Any, low: float) -> Any:
        xp = namespace(value)
        finite = xp.where(xp.isinf(value), xp.copysign(infinity, value), value)
        return finite + 1e-150 * ((value == 0) & (low == 0))

    return {**params} | {name: beside(params[name], c.low) for name, c in family.params.items()}


def _defined(params: Params, x: Array, value: Array) -> Array:
    for argument in jax.tree.leaves([x, params]):
        value = jnp.where(jnp.isnan(argument), jnp.nan, value)
    return value
