"""Laplace and uniform, which have no derivative at their maximum."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm

OPTIMIZERS = {
    "sgd": optax.sgd(0.1),
    "adam": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
    "newton": jm.newton(),
}


def scaled_datasets(seed):
    rng = np.random.default_rng(seed)
    return [
        10 ** rng.uniform(-14, 14) * rng.laplace(rng.choice([0, 3, -1e9]), 1, n)
        for n in rng.integers(2, 33, 100)
    ]


def test_laplace_is_the_median_and_the_mean_deviation():
    datasets = scaled_datasets(0)
    fits = jm.fit_many("laplace", datasets)
    assert_allclose(fits.params["loc"], list(map(np.median, datasets)), rtol=1e-15)
    scales = [abs(x - np.median(x)).mean() for x in datasets]
    assert_allclose(fits.params["scale"], scales, rtol=1e-14)
    assert not fits.steps.any()


def test_laplace_weights_are_repeated_rows():
    rng = np.random.default_rng(1)
    for _ in range(50):
        x, weights = rng.normal(size=8).round(1), rng.integers(1, 4, 8)
        fit = jm.fit("laplace", x, weights=weights / 10)
        assert fit.params["loc"] == pytest.approx(np.median(x.repeat(weights)), abs=1e-15)


def test_laplace_errors_come_from_the_fisher_information():
    fit = jm.fit("laplace", [1, 2, 4, 9])
    assert fit.params == {"loc": 3, "scale": 2.5}
    assert fit.se == pytest.approx({"loc": 2.5 / 2, "scale": 2.5 / 2})
    assert fit.loglik == pytest.approx(stats.laplace.logpdf([1, 2, 4, 9], 3, 2.5).sum())


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_laplace_descends_to_the_middle_values(optimizer):
    datasets = scaled_datasets(2)
    fits = jm.fit_many("laplace", datasets, optimizer=OPTIMIZERS[optimizer])
    assert (fits.status == jm.Status.CONVERGED).all()
    assert (fits.steps > 3).all()
    for x, loc, scale in zip(datasets, *fits.params.values(), strict=True):
        middle = np.sort(x)[[(len(x) - 1) // 2, len(x) // 2]]
        assert scale == pytest.approx(abs(x - np.median(x)).mean(), rel=1e-4, abs=0)
        assert abs(loc - np.clip(loc, *middle)) <= 1e-4 * scale


def test_uniform_is_the_extremes():
    datasets = scaled_datasets(3)
    fits = jm.fit_many("uniform", datasets)
    assert_array_equal(fits.params["low"], list(map(np.min, datasets)))
    assert_array_equal(fits.params["high"], list(map(np.max, datasets)))
    assert_allclose(fits.loglik, [-len(x) * np.log(np.ptp(x)) for x in datasets], rtol=1e-13)
    assert (fits.status == jm.Status.CONVERGED).all()


def test_uniform_ignores_rows_of_zero_weight():
    assert jm.fit("uniform", [-9, 1, 2, 9], weights=[0, 1, 3, 0]).params == {"low": 1, "high": 2}


def test_uniform_errors_are_those_of_extreme_order_statistics():
    fit = jm.fit("uniform", np.linspace(2, 5, 20))
    assert fit.se == pytest.approx(dict.fromkeys(["low", "high"], 3 * stats.beta.std(1, 20)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_uniform_descends_from_outside_the_data(optimizer):
    datasets = scaled_datasets(4)
    fits = jm.fit_many("uniform", datasets, optimizer=OPTIMIZERS[optimizer], trace=True)
    assert (fits.status == jm.Status.CONVERGED).all()
    for x, fit in zip(datasets, fits, strict=True):
        low, high = fit.trace.params.values()
        assert (low <= x.min()).all()
        assert (high >= x.max()).all()
        assert high[0] - low[0] > 1.5 * np.ptp(x)
        assert high[-1] - low[-1] <= (1 + 1e-4) * np.ptp(x)
        assert fit.params == {"low": x.min(), "high": x.max()}


@pytest.mark.parametrize("family", ["laplace", "uniform"])
def test_an_optimiser_that_does_not_move_is_not_converged(family):
    fits = jm.fit_many(family, scaled_datasets(5), optimizer=optax.set_to_zero(), max_steps=200)
    assert (fits.status == jm.Status.NOT_CONVERGED).all()
