"""Tail integrals, as (log lower, log upper).

They take a set number of terms, so they differentiate to any order in every argument, and cost
little more at a shape of 1e15 than at 1.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.special.branching import in_any_dataset
from jaxmle.special.elementary import Pair, both_tails, deviance, exp_remainder, log_ratio
from jaxmle.special.forward import forward_in_turn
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
    a, x = jnp.asarray(a, float), jnp.asarray(x, float)
    is_usual = (a >= 0.25) & (a <= 500)
    unusual = (~is_usual | (x < 1e-50) | (x > 1e4)) & (x > 0) & (x < jnp.inf)
    lower = jnp.where(unusual, x < jnp.maximum(a, 1), x < a + 2)
    shape, point = jnp.where(is_usual, a, 1.0), jnp.where(unusual, 1.0, x)
    ratio = _gamma_ratios(0, shape, jnp.clip(point, 1e-51, 2e4))[0]
    tail = log_gamma_peak(shape) - shape * deviance(point, shape) + log_ratio(ratio, 1.0)

    def anywhere() -> Array:
        return jnp.where(unusual, forward_in_turn(_gamma_tail, [a, x]), tail)

    return both_tails(lax.cond(in_any_dataset(jnp.any(unusual)), anywhere, lambda: tail), lower)


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _gamma_ratios(order: int, a: Array, x: Array) -> list[Array]:
    """A tail over x times the density, as Taylor coefficients in a moderate shape `a`.

    Below a + 2 that is the lower tail's series, and above it the upper's continued fraction.
    Both are summed from their far ends, with enough terms for two derivatives.
    """
    lower = x < a + 2
    terms = jnp.ceil(21 + 7.5 * jnp.sqrt(a) + 5 / a)
    gain, upper, way = jnp.where(lower, x, 0.0), jnp.where(lower, 0.0, 1.0), 2.0 * lower - 1
    first = jnp.where(lower, a, x - a + 1)

    def quotient(top: list[Array], rest: list[Array], n: ArrayLike) -> list[Array]:
        """`top` over a + n for the series, and over x - a + 1 + 2 n + rest for the fraction."""
        bottom = _plus([upper * part for part in rest], first + n * (1 + upper), way)
        inverse = 1 / bottom[0] if not terms.ndim else jnp.where(n <= terms, 1 / bottom[0], 0.0)
        found: list[Array] = []
        for k, part in enumerate(top):
            found.append(sum((-found[j] * bottom[k - j] for j in range(k)), part) * inverse)
        return found

    def add(done: Array, rest: list[Array]) -> list[Array]:
        n = most - done  # the top is x (1 + rest), or n (a - n)
        top = _plus([gain * part for part in rest], gain + upper * (n * (a - n)), upper * n)
        return quotient(top, rest, n)

    most = jnp.max(terms)
    rest = lax.fori_loop(0, most.astype(int), add, [jnp.zeros_like(first)] * (order + 1))
    return quotient(_plus([(1 - upper) * part for part in rest], 1.0), rest, 0.0)


def _plus(series: list[Array], *leading: ArrayLike) -> list[Array]:
    return [part + leading[k] if k < len(leading) else part for k, part in enumerate(series)]


@_gamma_ratios.defjvp
def _(order: int, primals: Any, tangents: Any) -> Any:
    # The ratio R solves x R' = ±1 - (a - x) R, so its derivatives in x need no further sums.
    (a, x), (da, dx) = primals, tangents
    found = _gamma_ratios(order + 1, a, x)
    sources = [jnp.where(x < a + 2, 1.0, -1.0), *(-lower for lower in found[:order])]
    by_x = [(source - (a - x) * found[n]) / x for n, source in enumerate(sources)]
    return found[:-1], [(n + 1) * found[n + 1] * da + slope * dx for n, slope in enumerate(by_x)]


def _gamma_tail(values: list[Array]) -> Array:
    """For any shape: the log of the lower tail below max(a, 1), and of the upper from there."""
    a, x = jnp.broadcast_arrays(*values)
    near = x < 1
    small, large = jnp.where(near, x, 0.5), jnp.where(near, 1.0, x)
    series = a * jnp.log(small) - log_gamma_ratio(1.0, a) + _log_series(a, lambda _: -small, 22)

    # Integrate over log x, away from the mode.
    way = jnp.where(large < a, -1.0, 1.0)
    rest = log_falling_integral(lambda u: (a - large) * way * u - large * exp_remainder(way * u))
    return jnp.where(near, series, log_gamma_peak(a) - a * deviance(large, a) + rest)


def beta_tails(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Pair:
    """The logs of the regularised incomplete beta function I_x(a, b) and of 1 less it.

    `y` is 1 - x, which the caller may know to more digits.
    """
    a, b, x, y = (jnp.asarray(value, float) for value in (a, b, x, y))
    near_0, near_1 = x * jnp.maximum(b, 1) <= 0.5, y * jnp.maximum(a, 1) <= 0.5
    near = near_0 | near_1
    lower = jnp.where(near, near_0, a * y > b * x)
    tail, slope, growth = forward_in_turn(_beta_tail, [a, b], x, y, near, lower)

    # A Taylor series in the change of logit x, which is 0, carries three derivatives in x.
    logit = jnp.where((x > 0) & (y > 0), log_ratio(x, y), 0.0)
    step = jnp.where(lower, 1.0, -1.0) * (logit - lax.stop_gradient(logit))
    third = lax.stop_gradient(growth * (growth - slope) - (a + b) * x * y)
    change = slope * step * (1 + step * (growth / 2 + step * third / 6))
    return both_tails(jnp.where(jnp.isfinite(change), tail + change, tail), lower)


def _beta_tail(shapes: list[Array], x: Array, y: Array, near: Array, lower: Array) -> Array:
    """The log of one tail, its slope in logit x, and the slope of the log of that slope."""
    # The upper tail is the lower one of the mirror image.
    a, b = shapes
    a, b, x, y = (jnp.where(lower, one, other) for one, other in [(a, b), (b, a), (x, y), (y, x)])

    small = jnp.where(near, x, 0.0)
    terms, rise = jax.jvp(lambda x: _log_series(a, lambda n: (n - b) * x, 60), [small], [small])
    front = a * jnp.log(x * b) + log_gamma_ratio(b, a) - log_gamma_ratio(1.0, a)
    series = front + terms, a * jnp.exp(b * jnp.log1p(-small) - terms), -b * x - y * rise

    # Integrate over logit x, away from the mode. A tilt gives the mean of the bend's slope.
    def integral(tilt: Array) -> Array:
        def fall(u: Array) -> Array:
            bend = jnp.log1p(y * exp_remainder(x * u) + x * exp_remainder(-y * u))
            lost = -jnp.expm1(-u)
            return (b * x - a * y) * u - (a + b) * bend + tilt * (lost / (y + x * (1 - lost)))

        return log_falling_integral(fall)

    rest, mean = jax.jvp(integral, [0.0], [1.0])
    by_integral = log_beta_kernel(a, b, x, y) + rest, jnp.exp(-rest), -(a + b) * x * y * mean
    return jnp.where(near, jnp.stack(series), jnp.stack(by_integral))


def _log_series(a: Array, factor: Callable[[Array], Array], terms: int) -> Array:
    """log(1 + Σ a / (a + n) · factor(1) ··· factor(n) / n!)."""

    def add(state: Pair, n: Any) -> tuple[Pair, None]:
        term = state[0] * factor(n) / n
        return (term, state[1] + term * (a / (a + n))), None

    start = jnp.ones_like(a), jnp.zeros_like(a)
    return jnp.log1p(lax.scan(add, start, np.arange(1.0, terms + 1))[0][1])
