"""Functions whose JAX versions lose their derivatives at large arguments."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.special.elementary import LOG_2PI, log1p, log_ratio, magnitude, polynomial, reciprocal


def _odd_factorial(k: int) -> int:
    return math.prod(range(1, 2 * k, 2))


_MILLS = tuple(float((-1) ** k * _odd_factorial(k)) for k in range(22))
_BESSEL_SMALL = tuple(1 / math.factorial(k) ** 2 for k in range(1, 38))
_BESSEL_LARGE = tuple(_odd_factorial(k) ** 2 / (8**k * math.factorial(k)) for k in range(28))


@jax.custom_jvp
def log_ndtr(z: Array) -> Array:
    """The log of the standard normal cdf."""
    far, tail, mills = _normal_tail(z)
    lower = log_ratio(jnp.where(far, mills, tail), 1.0) - jnp.where(far, (z * z + LOG_2PI) / 2, 0.0)
    return jnp.where(z < 0, lower, log1p(-tail))


def _density_over_cdf(z: Array) -> Array:
    far, tail, mills = _normal_tail(z)
    density = jnp.exp(-(jnp.clip(z, -11, 40) ** 2) / 2) * (1 / math.sqrt(2 * math.pi))
    cdf = jnp.where(z < 0, tail, 1 - tail)
    return jnp.where(far, 1.0, density) * reciprocal(jnp.where(far, mills, cdf))


log_ndtr.defjvps(lambda dz, _, z: dz * _density_over_cdf(z))


def _normal_tail(z: Array) -> tuple[Array, Array, Array]:
    """Whether z is far below 0; if not, the tail beyond it; if so, that tail over the density."""
    far = z < -10
    near, inverse = jnp.where(far, 0.0, z), reciprocal(jnp.where(far, -z, 10.0))
    tail = lax.erfc(magnitude(near) / math.sqrt(2)) / 2
    return far, tail, inverse * polynomial(_MILLS, inverse * inverse)


def log_bessel_i0e(x: Array) -> Array:
    """log(I₀(x) exp(-x)), for x >= 0."""
    far = x > 20
    small, large = jnp.where(far, 0.0, x), jnp.where(far, x, 20.0)
    square = small * small / 4
    series = jnp.log1p(square * polynomial(_BESSEL_SMALL, square)) - small
    expansion = jnp.log(polynomial(_BESSEL_LARGE, 1 / large)) - (jnp.log(large) + LOG_2PI) / 2
    return jnp.where(far, expansion, series)
