"""Logs and exponentials, in forms that do not cancel."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

Pair = tuple[Array, Array]

LOG_2PI = math.log(2 * math.pi)

_ATANH = tuple(2 / odd for odd in range(3, 23, 2))
_LOG_OVER = tuple((-1) ** n / (n + 1) for n in range(18))
_EXP = tuple(1 / math.factorial(n) for n in range(2, 18))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(11))
# Parts of π. The first two are so short that their small multiples are exact.
_PI = (3.140625, math.pi - 3.140625, math.sin(math.pi))


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule, constant term first."""
    value = jnp.zeros_like(x)
    for coefficient in coefficients[:0:-1]:
        value = (value + coefficient) * x
    return value + coefficients[0]


@polynomial.defjvp
def _(coefficients: tuple[float, ...], primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    # Far less to compile than the derivative of each of Horner's steps.
    slope = polynomial(_differentiated(coefficients, 1), *primals)
    return polynomial(coefficients, *primals), slope * tangents[0]


def _differentiated(coefficients: tuple[float, ...], order: int) -> tuple[float, ...]:
    return tuple(math.perm(n, order) * term for n, term in enumerate(coefficients))[order:] or (
        0.0,
    )


def _atanh_series(
    a: ArrayLike, b: ArrayLike, excess: Array | None = None
) -> tuple[Array, Array, Array]:
    """(k, s, tail) such that log(a / b) = k log(2) + 2 s + tail, with |s| <= 0.2.

    Scaling a by 2^-k is exact and brings it near b, so s = (a - b) / (a + b) keeps every digit.
    These few operations also vectorise, which makes them four times as fast as XLA's CPU log.
    `excess` is a - b, where the caller has more digits of it.
    """
    a, b = jnp.asarray(a, jnp.float64), jnp.asarray(b, jnp.float64)
    bits = lax.bitcast_convert_type(a, jnp.int64)
    k = (bits - lax.bitcast_convert_type(b, jnp.int64) + (1 << 51)) >> 52
    near = lax.bitcast_convert_type(bits - (k << 52), jnp.float64)
    difference = near - b if excess is None else jnp.where(k == 0, excess, near - b)
    s = difference / (near + b)
    return k.astype(jnp.int32).astype(float), s, s * (s * s) * polynomial(_ATANH, s * s)


@jax.custom_jvp
def log_ratio(a: ArrayLike, b: ArrayLike) -> Array:
    """log(a / b) for b > 0, to full relative accuracy even when a is next to b."""
    return _log(a, *_atanh_series(a, b))


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """log(1 + x), by the same few operations."""
    return _log(1 + x, *_atanh_series(1 + x, 1.0, x))


def _log(a: ArrayLike, k: Array, s: Array, tail: Array) -> Array:
    extreme = jnp.where(a == 0, -jnp.inf, jnp.where(a == jnp.inf, jnp.inf, jnp.nan))
    ordinary = jnp.greater(a, 0) & jnp.less(a, jnp.inf)
    return jnp.where(ordinary, k * math.log(2) + (2 * s + tail), extreme)


@jax.custom_jvp
def deviance(a: ArrayLike, b: ArrayLike) -> Array:
    """r - 1 - log(r) for r = a / b: zero at a = b, and accurate beside it."""
    k, s, tail = _atanh_series(a, b)
    excess = jnp.subtract(a, b) / b
    return jnp.where(k == 0, s * excess - tail, excess - log_ratio(a, b))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, whose derivatives take no further division."""
    return 1 / x


reciprocal.defjvps(lambda dx, inverse, _: -(dx * inverse) * inverse)
log1p.defjvps(lambda dx, _, x: dx * reciprocal(1 + x))
log_ratio.defjvps(lambda da, _, a, b: _like(da / a, b), lambda db, _, a, b: _like(-db / b, a))
deviance.defjvps(
    lambda da, _, a, b: (a - b) / b * (da / a), lambda db, _, a, b: (b - a) / b * (db / b)
)


def _like(tangent: Array, other: Array) -> Array:
    return jnp.broadcast_arrays(tangent, other)[0]


def excess_deviance(excess: Array, ratio: Array) -> Array:
    """`deviance` from a ratio and its excess over 1, each of which may hold more digits."""
    near = jnp.abs(excess) < 0.2
    small = jnp.where(near, excess, 0.0)
    s = small * reciprocal(2 + small)
    series = s * (small - s * s * polynomial(_ATANH, s * s))
    return jnp.where(near, series, excess - log_ratio(jnp.where(near, 1.0, ratio), 1.0))


def log1p_over(x: Array) -> Array:
    """log(1 + x) / x, smooth through 0."""
    return _log1p_over(0, x)


def expm1_over(x: Array) -> Array:
    """(exp(x) - 1) / x, smooth through 0."""
    return _expm1_over(0, x)


# The derivatives of a quotient q = f / x follow from f⁽ⁿ⁾ = x q⁽ⁿ⁾ + n q⁽ⁿ⁻¹⁾, or near 0, a series.
@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _log1p_over(order: int, x: Array) -> Array:
    if not order:
        return jnp.where(jnp.abs(x) < 1e-20, 1.0, log1p(x) / x)
    top = -math.factorial(order - 1) * (-1 / (1 + x)) ** order - order * _log1p_over(order - 1, x)
    series = polynomial(_differentiated(_LOG_OVER, order), x)
    return jnp.where(jnp.abs(x) < 0.1, series, top * (1 / x))


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _expm1_over(order: int, x: Array) -> Array:
    top = jnp.exp(x) - (order * _expm1_over(order - 1, x) if order else 1)
    series = polynomial(_differentiated((1.0, *_EXP), order), x)
    return jnp.where(jnp.abs(x) < 0.5, series, top * (1 / x))


def _by_next_order(quotient: Any, order: int, primals: Any, tangents: Any) -> Pair:
    return quotient(order, *primals), quotient(order + 1, *primals) * tangents[0]


_log1p_over.defjvp(functools.partial(_by_next_order, _log1p_over))
_expm1_over.defjvp(functools.partial(_by_next_order, _expm1_over))


def sine(angle: Array) -> Array:
    """For angles within a few turns of 0, in a form that vectorises, as XLA's CPU sine does not."""
    half_turns = jnp.round(angle * (1 / math.pi))
    for part in _PI:
        angle -= half_turns * part
    sign = 1 - 4 * jnp.abs(half_turns / 2 - jnp.round(half_turns / 2))
    return sign * angle * polynomial(_SINE, angle * angle)


def exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x."""
    near = jnp.abs(x) < 0.5
    small = jnp.where(near, x, 0.0)
    return jnp.where(near, small * small * polynomial(_EXP, small), jnp.exp(x) - 1 - x)


def magnitude(x: Array) -> Array:
    """abs(x), with the derivatives of the branch `x >= 0` at 0."""
    return jnp.where(x < 0, -x, x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)). jax.nn's loses its second derivative for large x."""
    return jnp.where(x < 0, 0.0, x) + log1p(jnp.exp(-magnitude(x)))


def log_complement(log_p: Array) -> Array:
    """log(1 - p)."""
    near = log_p > -math.log(2)
    small, large = jnp.where(near, log_p, -1.0), jnp.where(near, -1.0, log_p)
    return jnp.where(near, jnp.log(jnp.abs(jnp.expm1(small))), jnp.log1p(-jnp.exp(large)))


def both_tails(log_tail: Array, is_lower: ArrayLike) -> Pair:
    """(log cdf, log survival) from one of them, which should be the smaller."""
    other = log_complement(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def hazard_tails(log_hazard: Array) -> Pair:
    """(log cdf, log survival) from the log of the cumulative hazard."""
    hazard, early = jnp.exp(log_hazard), log_hazard < -30
    later = log_complement(jnp.where(early, -1.0, -hazard))
    return jnp.where(early, log_hazard - hazard / 2, later), -hazard
