"""Special functions and their first two derivatives, against mpmath."""

import functools
import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxmle import special
from jaxmle.engine.compiled import Effort
from jaxmle.special.elementary import sine
from jaxmle.special.gamma import log_mass_at_mean

RNG = np.random.default_rng(0)
WIDE = 10 ** RNG.uniform(-12, 15, 40)
PAIRS = [(a, a * r) for a in WIDE[:8] for r in (1e-30, 0.3, 0.7, 1 + 1e-12, 1.001, 1.45, 1e20)]
COUNTS = [(np.ceil(a), np.ceil(a) * (b / a)) for a, b in PAIRS]


SIGNED = [
    *10 ** RNG.uniform(-12, 2, 15),
    *-(10 ** RNG.uniform(-12, 0, 15)),
    0.099,
    0.101,
    0.45,
    -0.501,
]
SHAPES = [1e-6, 0.01, 0.6, 1.1, 7.5, 300.0]


def assert_matches(function, exact, points, rtol):
    """Each error is relative to the largest of the value and the derivatives up to its order.

    Derivatives are taken along each argument's own scale, so that they share one size.
    """
    points = np.array(points, float).reshape(len(points), -1)

    def scaled(steps, point):
        return function(*(point + abs(point) * steps))

    def all_orders(point):
        return [f(0 * point, point) for f in (scaled, jax.grad(scaled), jax.hessian(scaled))]

    found = jax.jit(jax.vmap(all_orders), compiler_options=Effort.QUICK.options)(points)
    with mp.workdps(110):
        for point, *orders in zip(points, *map(np.asarray, found), strict=True):
            expected = differences(exact, [mp.mpf(value) for value in point])
            size = 1e-300
            for values, wanted in zip(orders, expected, strict=True):
                size = max(size, np.abs(wanted).max())
                assert np.abs(values - wanted).max() <= rtol * size, (point, values, wanted)


def differences(function, point, h=1e-25):
    """The value, gradient and Hessian, by central differences in high precision."""
    axes, h = np.eye(len(point), dtype=int), mp.mpf(h)

    @functools.cache
    def at(*steps):
        return function(*(p + abs(p) * h * int(s) for p, s in zip(point, steps, strict=True)))

    def bend(step):
        return (at(*step) - 2 * at(*0 * step) + at(*-step)) / h**2

    gradient = [(at(*u) - at(*-u)) / (2 * h) for u in axes]
    hessian = [[(bend(u + v) - bend(u) - bend(v)) / 2 for v in axes] for u in axes]
    return [np.array(part, float) for part in (at(*0 * axes[0]), gradient, hessian)]


def log_ndtr(z):
    return mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (special.log_ratio, lambda a, b: mp.log(a / b), PAIRS),
        (special.deviance, lambda a, b: a / b - 1 - mp.log(a / b), PAIRS),
        (special.log_gamma_peak, lambda a: a * mp.log(a) - a - mp.loggamma(a), [*WIDE, 7.9, 8]),
        (special.log_poisson, lambda k, m: k * mp.log(m) - m - mp.loggamma(k + 1), COUNTS),
        (special.log1p, mp.log1p, SIGNED),
        (special.log1p_over, lambda x: mp.log1p(x) / x, SIGNED),
        (special.expm1_over, lambda x: mp.expm1(x) / x, SIGNED),
        (special.softplus, lambda x: mp.log1p(mp.exp(x)), [*SIGNED, -600, 1e9]),
        (special.log_complement, lambda x: mp.log1p(-mp.exp(x)), -np.abs(SIGNED)),
        (special.log_bessel_i0e, lambda x: mp.log(mp.besseli(0, x)) - x, [*WIDE, 19.9, 20.1]),
        (special.log_ndtr, log_ndtr, [*-WIDE, -9.9, -10.1, -26.6, -37.6, 1e-9, 0.5, 3, 9]),
        (
            special.log_gamma_ratio,
            lambda a, step: mp.loggamma(a + step) - mp.loggamma(a) - step * mp.log(a),
            list(itertools.product(WIDE[:12], [1e-3, 0.5, 40, 1e12])),
        ),
    ],
    ids=lambda item: getattr(item, "__name__", "").replace("<lambda>", ""),
)
def test_against_mpmath(function, exact, points, x64):
    assert_matches(function, exact, points, 1e-13)


def test_the_sine_keeps_its_digits_beside_each_zero(x64):
    zeros = np.pi * np.arange(-18, 19)
    angles = np.r_[np.random.default_rng(0).uniform(-57, 57, 500), zeros + 1e-9, zeros / 2]
    expected = [float(mp.sin(angle)) for angle in angles]
    np.testing.assert_allclose(jax.jit(sine)(angles), expected, rtol=2e-15)


def test_the_poisson_mass_at_its_own_mean(x64):
    counts = [*range(12), 100, 10**9, 10**15]
    with mp.workdps(50):
        expected = [float(k * mp.log(k or 1) - k - mp.loggamma(k + 1)) for k in counts]
    found = jax.jit(log_mass_at_mean)(np.array(counts, float))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def both(log_tail):
    return log_tail, mp.log1p(-mp.exp(log_tail))


def gamma_tails(a, x):
    front = a * mp.log(x) - x - mp.loggamma(a)
    if x < a + 1:
        return both(front + mp.log(mp.hyp1f1(1, a + 1, x, maxterms=10**6) / a))
    return both(mp.log(mp.gammainc(a, x, regularized=True)))[::-1]


def beta_tails(a, b, odds):
    """By the hypergeometric series, from the side where it converges quickly."""
    if odds > (a + 1) / (b + 1) and odds > 1e-3 or odds > 1e3:
        return beta_tails(b, a, 1 / odds)[::-1]
    front = a * mp.log(odds) - (a + b) * mp.log1p(odds) - mp.log(a * mp.beta(a, b))
    return both(front + mp.log(mp.hyp2f1(a + b, 1, a + 1, odds / (1 + odds), maxterms=10**6)))


@pytest.mark.parametrize("side", [0, 1])
def test_incomplete_gamma(side, x64):
    points = [(a, x) for a in SHAPES for x in (1e-100, 1e-3, 0.99, 1.01, 6, 280, 330, 1e5, 1e20)]
    # The series and the continued fraction are slowest where they meet. A whole shape ends one.
    points += [(a, a + by) for a in (0.249, 0.251, 1, 2, 3, 30, 499) for by in (1.99, 2.01)]
    points += [(2, 1e-49), (2, 9999), (499, 9999)]
    points += [(1e5, 1e5 + 316 * z) for z in (-30, -1, -0.01, 0, 2, 25)]
    assert_matches(
        lambda a, x: special.gamma_tails(a, x)[side],
        lambda a, x: gamma_tails(a, x)[side],
        points,
        1e-11,
    )


@pytest.mark.parametrize("side", [0, 1])
def test_incomplete_beta(side, x64):
    pairs = list(itertools.combinations_with_replacement(SHAPES[1:], 2)) + [(1e-6, 2), (0.5, 1e12)]
    points = [(a, b, (a + 0.5) / (b + 0.5) * r) for a, b in pairs for r in (1e-30, 0.3, 0.97, 5)]
    points += [(a, b, 1e30) for a, b in pairs]
    assert_matches(
        lambda a, b, odds: special.beta_tails(a, b, odds / (1 + odds), 1 / (1 + odds))[side],
        lambda a, b, odds: beta_tails(a, b, odds)[side],
        points,
        1e-11,
    )


def test_huge_shapes_follow_the_edgeworth_expansion(x64):
    a, z = 2.0**50, np.array([-6, -1, 0, 0.5, 4])
    expected = stats.norm.cdf(z) - stats.norm.pdf(z) * (z * z - 1) / (3 * np.sqrt(a))
    assert_allclose(np.exp(special.gamma_tails(a, a + z * np.sqrt(a))[0]), expected, rtol=1e-11)
    x = 0.5 + z * 2.0**-26
    assert_allclose(np.exp(special.beta_tails(a / 2, a / 2, x, 1 - x)[0]), stats.norm.cdf(z), 1e-11)
