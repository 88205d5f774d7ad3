"""Quantiles of a distribution that has no formula for them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.special.elementary import Pair


def invert_tails(
    log_tails: Callable[[Array], Pair],
    log_density: Callable[[Array], Array] | None,
    ends: tuple[Any, Any],
    q: Array,
) -> Array:
    """The least x whose cdf reaches q; with no density, the least whole number.

    Bisection over the floats in order, which takes at most 64 turns from any range, with Newton's
    steps on the log of the nearer tail for as long as they halve the miss.
    """
    q = q + jnp.zeros_like(log_tails(q)[0])
    whole, lower = log_density is None, q <= 0.5
    # The cdf of a whole number comes back as q with rounding errors, and must not give the next.
    target = jnp.where(lower, jnp.log(q), jnp.log(1 - q + whole * 2**-53))
    slack = 1e-13 * whole * (1 - target)

    def turn(state: Any) -> Any:
        low, high, x, least, done = state
        tail = jnp.where(lower, *log_tails(x))
        miss = jnp.where(lower, tail - target, target - tail) + slack
        reached = jnp.where(jnp.isnan(miss), x > 1, miss >= 0)  # a formula overflowed
        low, high = jnp.where(done | reached, low, x), jnp.where(reached & ~done, x, high)
        middle = _between(low, high, whole)
        narrow = ~((low < middle) & (middle < high))
        if log_density is None:
            return low, high, jnp.where(narrow, high, middle), least, narrow
        newton = x - miss * jnp.exp(tail - log_density(x))
        settled = (jnp.abs(miss) < 1e-8) | ((newton == x) & (jnp.abs(miss) < 1))
        trusted = (low < newton) & (newton < high) & (jnp.abs(miss) < least / 2)
        following = jnp.where(settled | trusted, newton, jnp.where(narrow, high, middle))
        least = jnp.where(trusted, jnp.abs(miss), least)
        return low, high, jnp.where(done, x, following), least, done | settled | narrow

    low, high = ends[0] - whole + 0 * q, ends[1] + 0 * q
    state = low, high, _between(low, high, whole), jnp.full_like(q, 20), jnp.isnan(low)
    return lax.while_loop(lambda state: ~state[-1].all(), turn, state)[2]


def _between(low: Array, high: Array, whole: bool) -> Array:
    """The float with as many floats between it and `low` as between it and `high`."""

    def rank_of(x: Array) -> Array:
        return jnp.where(x < 0, -1, 1) * lax.bitcast_convert_type(jnp.abs(x), jnp.int64)

    rank = (rank_of(low) >> 1) + ((rank_of(high) + 1) >> 1)
    middle = jnp.where(rank < 0, -1, 1) * lax.bitcast_convert_type(jnp.abs(rank), jnp.float64)
    return jnp.clip(jnp.floor(middle), low + 1, high - 1) if whole else middle
