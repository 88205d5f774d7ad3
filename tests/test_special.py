"""Special functions and their first two derivatives, against mpmath."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest

from jaxmle import special

RNG = np.random.default_rng(0)
WIDE = 10 ** RNG.uniform(-12, 15, 40)
PAIRS = [(a, a * r) for a in WIDE[:8] for r in (1e-30, 0.3, 0.7, 1 + 1e-12, 1.001, 1.45, 1e20)]
COUNTS = [(np.ceil(a), np.ceil(a) * (b / a)) for a, b in PAIRS]


def assert_matches(function, exact, points, rtol=1e-13):
    """Derivatives are taken along each argument's own scale, so that they share one size."""
    points = np.array(points, float).reshape(len(points), -1)

    def scaled(steps, point):
        return function(*(point + abs(point) * steps))

    def all_orders(point):
        return [f(0 * point, point) for f in (scaled, jax.jacfwd(scaled), jax.hessian(scaled))]

    found = jax.jit(jax.vmap(all_orders))(points)
    with mp.workdps(80):
        for point, *orders in zip(points, *map(np.asarray, found), strict=True):

            def exact_scaled(*steps, point=point):
                return exact(*(p + abs(p) * s for p, s in zip(point, steps, strict=True)))

            size = 0.0
            for order, values in enumerate(orders):
                for axes in itertools.product(range(len(point)), repeat=order):
                    counts = [axes.count(axis) for axis in range(len(point))]
                    expected = float(mp.diff(exact_scaled, [0] * len(point), counts, h=1e-25))
                    size = max(size, abs(expected))
                    assert abs(values[axes] - expected) <= rtol * size, (point, axes)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (special.log_ratio, lambda a, b: mp.log(a / b), PAIRS),
        (special.deviance, lambda a, b: a / b - 1 - mp.log(a / b), PAIRS),
        (special.log_gamma_peak, lambda a: a * mp.log(a) - a - mp.loggamma(a), [*WIDE, 7.9, 8]),
        (special.log_poisson, lambda k, m: k * mp.log(m) - m - mp.loggamma(k + 1), COUNTS),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_against_mpmath(function, exact, points, x64):
    assert_matches(function, lambda *a: exact(*map(mp.mpf, a)), points)
