"""Tail integrals, as (log lower, log upper).

They take a fixed number of terms, so they differentiate to any order in every argument, and cost
the same at a shape of 1e15 as at 1.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.special.elementary import Pair, both_tails, deviance, exp_remainder
from jaxmle.special.gamma import log_beta_kernel, log_gamma_peak, log_gamma_ratio

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)
_NEGLIGIBLE = -45.0


def log_falling_integral(fall: Callable[[Array], Array], longest: ArrayLike = 512.0) -> Array:
    """log ∫ exp(fall(u)) du from 0 to `longest`, where `fall` is smooth and falls from 0.

    Gauss-Legendre quadrature, over the stretch where the integrand is not negligible.
    """

    def shorten(length: Array, factor: Any) -> tuple[Array, None]:
        shorter = length * factor
        return jnp.where(fall(shorter) > _NEGLIGIBLE, length, shorter), None

    def add(total: Array, node: Any) -> tuple[Array, None]:
        return total + node[1] * jnp.exp(fall(length * node[0])), None

    whole = jnp.zeros_like(fall(jnp.zeros(()))) + longest
    length = lax.scan(shorten, lax.stop_gradient(whole), 0.5 ** (2.0 ** np.arange(9, -4, -1)))[0]
    length = jnp.where(length < whole, lax.stop_gradient(length), whole)
    nodes = (_NODES + 1) / 2, _WEIGHTS / 2
    return jnp.log(length * lax.scan(add, jnp.zeros_like(length), nodes)[0])


def gamma_tails(a: ArrayLike, x: ArrayLike) -> Pair:
    """The logs of the regularised incomplete gamma functions P(a, x) and Q(a, x)."""
    a, x = jnp.broadcast_arrays(a, x)
    near = x < 1
    small, large = jnp.where(near, x, 0.5), jnp.where(near, 1.0, x)
    series = a * jnp.log(small) - log_gamma_ratio(1.0, a) + _log_series(a, lambda _: -small, 22)

    # Integrate over log x, away from the mode.
    lower = large < a
    way = jnp.where(lower, -1.0, 1.0)
    rest = log_falling_integral(lambda u: (a - large) * way * u - large * exp_remainder(way * u))
    integral = log_gamma_peak(a) - a * deviance(large, a) + rest
    return both_tails(jnp.where(near, series, integral), near | lower)


def beta_tails(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Pair:
    """The logs of the regularised incomplete beta function I_x(a, b) and of 1 less it.

    `y` is 1 - x, which the caller may know to more digits.
    """
    a, b, x, y = jnp.broadcast_arrays(a, b, x, y)
    near_0, near_1 = x * jnp.maximum(b, 1) <= 0.5, y * jnp.maximum(a, 1) <= 0.5
    near = near_0 | near_1
    lower = jnp.where(near, near_0, a * y > b * x)
    # The upper tail is the lower one of the mirror image.
    a, b, x, y = (jnp.where(lower, *pair) for pair in [(a, b), (b, a), (x, y), (y, x)])

    small = jnp.where(near, x, 0.5 / (1 + b))
    series = a * jnp.log(small * b) + log_gamma_ratio(b, a) - log_gamma_ratio(1.0, a)
    series += _log_series(a, lambda n: (n - b) * small, 60)

    # Integrate over logit x, away from the mode.
    x, y = jnp.where(near, a / (a + b), x), jnp.where(near, b / (a + b), y)

    def fall(u: Array) -> Array:
        bend = jnp.log1p(y * exp_remainder(x * u) + x * exp_remainder(-y * u))
        return (b * x - a * y) * u - (a + b) * bend

    integral = log_beta_kernel(a, b, x, y) + log_falling_integral(fall)
    return both_tails(jnp.where(near, series, integral), lower)


def _log_series(a: Array, factor: Callable[[Array], Array], terms: int) -> Array:
    """log(1 + Σ a / (a + n) · factor(1) ··· factor(n) / n!)."""

    def add(state: Pair, n: Any) -> tuple[Pair, None]:
        term = state[0] * factor(n) / n
        return (term, state[1] + term * (a / (a + n))), None

    start = jnp.ones_like(a), jnp.zeros_like(a)
    return jnp.log1p(lax.scan(add, start, np.arange(1.0, terms + 1))[0][1])
