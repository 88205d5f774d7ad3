"""A fit's pdf, cdf, sf, quantile and sample: shapes, fixed values and refusals."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm


def test_a_batch_adds_its_axis_in_front():
    fits = jm.fit_many("exponential", [[1, 3], [1, 2, 9], [-1]])
    x, scales = np.arange(6.0).reshape(2, 3), np.array([2, 4, np.nan])[:, None, None]
    assert_allclose(fits.sf(x), stats.expon.sf(x, 0, scales))
    assert_allclose(fits.quantile(0.5), np.log(2) * scales.ravel())
    assert_allclose(fits.sample(100_000, seed=0).mean(1), scales.ravel(), rtol=0.02)
    assert np.ndim(fits[0].pdf(1)) == 0
    assert fits[0].cdf([]).shape == (0,)


def test_many_values():
    x = np.linspace(0, 50, 10_001)
    assert_allclose(jm.fit("exponential", [1, 3]).logpdf(x), stats.expon.logpdf(x, 0, 2))


def test_a_batch_may_mix_limits_with_ordinary_maxima_even_under_jit(x64):
    datasets = np.array([[0, 0, 1, 9, 4], [2, 3, 3, 2, 4]])
    fits = jm.fit_many("negative_binomial", datasets)
    size, k = fits.params["size"][0], np.arange(4)
    expected = [stats.nbinom.pmf(k, size, size / (size + 2.8)), stats.poisson.pmf(k, 2.8)]
    assert_allclose(fits.pdf(k), expected)
    assert_allclose(jax.jit(jax.vmap(lambda fit: fit.pdf(k)))(fits), expected)


def test_fixed_values_can_be_replaced():
    fit = jm.fit("binomial", [1, 4], fixed={"trials": [2, 8]})
    assert_allclose(fit.pdf([1, 4]), stats.binom.pmf([1, 4], [2, 8], 0.5))
    assert_allclose(fit.pdf([0, 1, 2], trials=3), stats.binom.pmf([0, 1, 2], 3, 0.5))
    with pytest.raises(ValueError, match="trials differed between observations"):
        fit.pdf(1)
    with pytest.raises(ValueError, match="fractional"):
        fit.pdf(1, trials=2.5)
    with pytest.raises(ValueError, match="fixed value"):
        fit.pdf(1, trials=2, p=0.1)


def test_all_zero_counts_give_a_point_mass():
    fit = jm.fit("poisson", [0, 0])
    assert_array_equal([fit.pdf([0, 1]), fit.cdf([-1, 0])], [[1, 0], [0, 1]])
    assert_array_equal([fit.quantile([0.1, 0.9]), fit.sample(2)], 0)


def test_the_density_on_an_end_of_the_support():
    fit = jm.fit("gamma", [1], fixed={"shape": 1, "rate": 3})
    assert_allclose([fit.pdf(0, shape=shape) for shape in (0.5, 1, 2)], [np.inf, 3, 0])


def test_huge_counts_are_sampled_with_their_variance():
    draws = jm.fit("poisson", [1e15]).sample(100_000, seed=0)
    assert (draws - 1e15).var() == pytest.approx(1e15, rel=0.02)


def test_a_percentage_is_not_a_probability():
    with pytest.raises(jm.DataError, match="position 1: 95.0. Each must be from 0 to 1"):
        jm.fit("exponential", [1]).quantile([0.5, 95])
