"""Gamma functions, with the large terms that would cancel taken out."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmle.special.elementary import (
    LOG_2PI,
    deviance,
    excess_deviance,
    log1p,
    log_ratio,
    polynomial,
    reciprocal,
)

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


def _stirling_series(large: Array, skip: int = 0) -> Array:
    inverse = reciprocal(large)
    return inverse ** (1 + 2 * skip) * polynomial(_STIRLING[skip:], inverse * inverse)


def stirling_error(a: ArrayLike) -> Array:
    """log Γ(a) less Stirling's formula for it: about 1 / (12 a) for large a."""
    is_small = jnp.less(a, _STIRLING_FROM)
    small = jnp.where(is_small, a, 1.0)
    large = small + _STIRLING_FROM
    # Γ(a + 8) = Γ(a) a (a + 1) ... (a + 7), with the factors paired from the outside in.
    pair = small * (small + 7)
    rising = pair * (pair + 6) * (pair + 10) * (pair + 12)
    shift = (small - 0.5) * log_ratio(large, small) + log_ratio(large**8, rising) - _STIRLING_FROM
    return _stirling_series(jnp.where(is_small, large, a)) + jnp.where(is_small, shift, 0.0)


def log_gamma_peak(a: ArrayLike) -> Array:
    """a log(a) - a - log Γ(a), whose terms cancel almost entirely when a is large."""
    return (log_ratio(a, 1.0) - LOG_2PI) / 2 - stirling_error(a)


def log_gamma_peak_rise(a: Array, step: Array) -> Array:
    """log_gamma_peak(a + step) - log_gamma_peak(a)."""
    return log1p(step * reciprocal(a)) / 2 - stirling_error(a + step) + stirling_error(a)


def log_gamma_ratio(a: ArrayLike, step: ArrayLike) -> Array:
    """log(Γ(a + step) / (Γ(a) a^step)), accurate however large a or small the step."""
    is_small = jnp.less(a, _STIRLING_FROM)
    small, large = jnp.where(is_small, a, 1.0), jnp.where(is_small, a + _STIRLING_FROM, a)
    # The product of 1 + step / (a + j), less 1. Past 1e18 it is a power, which might overflow.
    growth, capped = jnp.zeros(()), jnp.minimum(step, 1e18)
    for j in range(_STIRLING_FROM):
        growth += (1 + growth) * (capped / (small + j))
    log_growth = jnp.log1p(growth) + _STIRLING_FROM * jnp.log(jnp.maximum(step / 1e18, 1))
    shift = step * jnp.log1p(_STIRLING_FROM / small) - log_growth
    end = large + step
    leading = end * excess_deviance(-jnp.divide(step, end), large / end)
    leading -= jnp.log1p(step / large) / 2
    series = _stirling_series(end, 1) - _stirling_series(large, 1) - step / end / large / 12
    return leading + series + jnp.where(is_small, shift, 0.0)


def log_poisson(count: ArrayLike, rate: ArrayLike) -> Array:
    """The Poisson log mass, for any real count >= 0, with a finite gradient at (0, 0)."""
    some = jnp.greater(count, 0)
    k = jnp.where(some, count, 1.0)
    mass = log_gamma_peak(k) - log_ratio(k, 1.0) - k * deviance(jnp.where(some, rate, 1.0), k)
    return jnp.where(some, mass, jnp.negative(rate))


def log_mass_at_mean(count: Array) -> Array:
    """`log_poisson(count, count)` for whole numbers, in a third of the logs."""
    mass = -(log_ratio(count, 1.0) + LOG_2PI) / 2 - _stirling_series(count)
    for k in range(_STIRLING_FROM):
        mass = jnp.where(count == k, math.log(k**k / math.factorial(k) / math.exp(k)), mass)
    return mass


def log_binomial(successes: Array, failures: Array, p: Array, q: Array) -> Array:
    """The binomial log mass, with q = 1 - p: two Poisson counts, given their sum."""
    trials = successes + failures
    both = log_poisson(successes, trials * p) + log_poisson(failures, trials * q)
    return both - log_poisson(trials, trials)


def log_beta_kernel(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log(x^a y^b / B(a, b)), with y = 1 - x."""
    peak = log_gamma_peak(a) + log_gamma_peak(b) - log_gamma_peak(a + b)
    return peak - beta_deviance(a, b, x, y, a * y - b * x)


def beta_deviance(a: Array, b: Array, x: Array, y: Array, slope: Array) -> Array:
    """How far a log(x) + b log(y) lies below its maximum, given `slope` = a y - b x."""
    of_x = excess_deviance(-slope / a, x * (1 + b / a))
    return a * of_x + b * excess_deviance(slope / b, y * (1 + a / b))
