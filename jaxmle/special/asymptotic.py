"""Functions whose JAX versions lose their derivatives at large arguments."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.special.elementary import LOG_2PI, log1p, log_ratio, magnitude, polynomial


def _odd_factorial(k: int) -> int:
    return math.prod(range(1, 2 * k, 2))


_MILLS = tuple(float((-1) ** k * _odd_factorial(k)) for k in range(22))
_BESSEL_SMALL = tuple(1 / math.factorial(k) ** 2 for k in range(1, 38))
_BESSEL_LARGE = tuple(_odd_factorial(k) ** 2 / (8**k * math.factorial(k)) for k in range(28))


def log_ndtr(z: Array) -> Array:
    """The log of the standard normal cdf."""
    far = z < -10
    near, out = jnp.where(far, 0.0, z), jnp.where(far, -z, 10.0)
    tail = lax.erfc(magnitude(near) / math.sqrt(2)) / 2
    mills = log_ratio(polynomial(_MILLS, (1 / out) ** 2), out)
    middle = jnp.where(near < 0, log_ratio(jnp.where(near < 0, tail, 1.0), 1.0), log1p(-tail))
    return jnp.where(far, mills - (out * out + LOG_2PI) / 2, middle)


def log_bessel_i0e(x: Array) -> Array:
    """log(I₀(x) exp(-x)), for x >= 0."""
    far = x > 20
    small, large = jnp.where(far, 0.0, x), jnp.where(far, x, 20.0)
    square = small * small / 4
    series = jnp.log1p(square * polynomial(_BESSEL_SMALL, square)) - small
    expansion = jnp.log(polynomial(_BESSEL_LARGE, 1 / large)) - (jnp.log(large) + LOG_2PI) / 2
    return jnp.where(far, expansion, series)
