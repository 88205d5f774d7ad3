"""Differentiable pieces of log densities, in forms that do not cancel at extreme arguments."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

LOG_2PI = math.log(2 * math.pi)

# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series. From 8 up, they give 15 digits.
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
_STIRLING_FROM = 8
_ATANH = tuple(2 / odd for odd in range(3, 23, 2))


def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule, constant term first."""
    value = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        value = (value + coefficient) * x
    return value + coefficients[0]


def _atanh_series(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array, Array]:
    """(k, s, tail) such that log(a / b) = k log(2) + 2 s + tail, with |s| <= 0.2.

    Scaling a by 2^-k is exact and brings it near b, so s = (a - b) / (a + b) keeps every digit.
    These few operations also vectorise, which makes them four times as fast as XLA's CPU log.
    """
    a, b = jnp.asarray(a, jnp.float64), jnp.asarray(b, jnp.float64)
    bits = lax.bitcast_convert_type(a, jnp.int64)
    k = (bits - lax.bitcast_convert_type(b, jnp.int64) + (1 << 51)) >> 52
    near = lax.bitcast_convert_type(bits - (k << 52), jnp.float64)
    s = (near - b) / (near + b)
    return k.astype(jnp.int32).astype(float), s, s * (s * s) * polynomial(_ATANH, s * s)


@jax.custom_jvp
def log_ratio(a: ArrayLike, b: ArrayLike) -> Array:
    """log(a / b) for b > 0, to full relative accuracy even when a is next to b."""
    k, s, tail = _atanh_series(a, b)
    extreme = jnp.where(a == 0, -jnp.inf, jnp.where(a == jnp.inf, jnp.inf, jnp.nan))
    ordinary = jnp.greater(a, 0) & jnp.less(a, jnp.inf)
    return jnp.where(ordinary, k * math.log(2) + (2 * s + tail), extreme)


@jax.custom_jvp
def deviance(a: ArrayLike, b: ArrayLike) -> Array:
    """r - 1 - log(r) for r = a / b: zero at a = b, and accurate beside it."""
    k, s, tail = _atanh_series(a, b)
    excess = jnp.subtract(a, b) / b
    return jnp.where(k == 0, s * excess - tail, excess - log_ratio(a, b))


log_ratio.defjvps(lambda da, _, a, b: _like(da / a, b), lambda db, _, a, b: _like(-db / b, a))
deviance.defjvps(
    lambda da, _, a, b: (a - b) / b * (da / a), lambda db, _, a, b: (b - a) / b * (db / b)
)


def _like(tangent: Array, other: Array) -> Array:
    return jnp.broadcast_arrays(tangent, other)[0]


def log_gamma_peak(a: ArrayLike) -> Array:
    """a log(a) - a - log Γ(a), whose terms cancel almost entirely when a is large."""
    is_small = jnp.less(a, _STIRLING_FROM)
    small = jnp.where(is_small, a, 1.0)
    large = jnp.where(is_small, small + _STIRLING_FROM, a)
    log_large, inverse = jnp.log(large), 1 / large
    peak = (log_large - LOG_2PI) / 2 - inverse * polynomial(_STIRLING, inverse * inverse)
    # Γ(a + 8) = Γ(a) a (a + 1) ... (a + 7), with the factors paired from the outside in.
    pair = small * (small + 7)
    rising = pair * (pair + 6) * (pair + 10) * (pair + 12)
    shift = small * jnp.log(small) - large * log_large + _STIRLING_FROM + jnp.log(rising)
    return peak + jnp.where(is_small, shift, 0.0)


def log_poisson(count: ArrayLike, rate: ArrayLike) -> Array:
    """The Poisson log mass, for any real count >= 0, with a finite gradient at (0, 0)."""
    some = jnp.greater(count, 0)
    k = jnp.where(some, count, 1.0)
    mass = log_gamma_peak(k) - jnp.log(k) - k * deviance(jnp.where(some, rate, 1.0), k)
    return jnp.where(some, mass, jnp.negative(rate))
