"""Mixtures and extra zeros, against EM, formulas and scipy."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import differentiate, optimize, stats

import jaxmle as jm

RNG = np.random.default_rng(0)
X = np.r_[RNG.normal(5, 2, 120), RNG.normal(0, 1, 180)]
TWO = jm.mixture("normal", 2)


def by_em(x, weight, loc, scale):
    for _ in range(1000):
        shares = weight * stats.norm.pdf(x[:, None], loc, scale)
        shares /= shares.sum(1, keepdims=True)
        weight, loc = shares.mean(0), x @ shares / shares.sum(0)
        scale = np.sqrt(((x[:, None] - loc) ** 2 * shares).sum(0) / shares.sum(0))
    return {"weight": weight, "loc": loc, "scale": scale}


def assert_params(fit, expected):
    for name, values in expected.items():
        assert_allclose(fit.params[name], values, rtol=1e-6, atol=1e-7)


@pytest.fixture(scope="module")
def fit():
    return jm.fit(TWO, X)


def test_two_normals_equal_em_from_the_truth(fit):
    assert_params(fit, by_em(X, [0.6, 0.4], [0, 5], [1, 2]))
    assert fit.aic == pytest.approx(10 - 2 * fit.loglik)


def test_standard_errors_are_those_of_one_weight_less(fit):
    def loglik(theta):
        weight, first, second, *scales = theta[..., None]
        terms = stats.norm.pdf(X, first, scales[0]), stats.norm.pdf(X, second, scales[1])
        return np.log(weight * terms[0] + (1 - weight) * terms[1]).sum(-1)

    hessian = differentiate.hessian(loglik, np.ravel(list(fit.params.values()))[[0, 2, 3, 4, 5]],
                                    initial_step=0.02, maxiter=2).ddf  # fmt: skip
    errors = np.sqrt(np.diag(np.linalg.inv(-hessian)))
    assert_allclose(np.ravel(list(fit.se.values())), errors[[0, 0, 1, 2, 3, 4]], rtol=1e-5)


def test_neither_the_run_nor_order_nor_units_matter(fit):
    assert_array_equal(jm.fit(TWO, X[::-1]).cov, fit.cov)
    weight, loc, scale = (values[::-1] for values in fit.params.values())
    mirrored = jm.fit(TWO, -1e9 * X)
    assert_params(mirrored, {"weight": weight, "loc": -1e9 * loc, "scale": 1e9 * scale})


def test_the_fitted_distribution(fit):
    weight, *own = fit.params.values()
    x, peer = np.array([-2, 0.5, 3, 30]), stats.norm(*own)
    assert_allclose(fit.pdf(x), peer.pdf(x[:, None]) @ weight)
    assert_allclose(fit.sf(x), peer.sf(x[:, None]) @ weight)
    assert_allclose(fit.quantile(fit.cdf(x[:3])), x[:3])
    draws = fit.sample(1000, seed=0)
    assert stats.kstest(draws, lambda x: peer.cdf(x[:, None]) @ weight).pvalue > 1e-3


def test_another_optimiser_really_climbs(fit):
    adam = jm.fit(TWO, X, optimizer=optax.adam(0.05), trace=True)
    assert adam.trace.loglik[0] < fit.loglik - 1
    assert_params(adam, fit.params)
    assert_allclose(adam.trace.params["weight"].sum(axis=1), 1)


def test_ties_do_not_draw_a_component_onto_them():
    x = np.r_[X, [2.5] * 2, 2.5 + 1e-9 * np.arange(3)]
    assert_params(jm.fit(TWO, x), by_em(x, [0.6, 0.4], [0, 5], [1, 2]))


def test_a_narrow_component_with_real_support_stays():
    x = np.r_[X[:120], 40 + X[120:150] / 1000]
    assert_params(jm.fit(TWO, x), by_em(x, [0.8, 0.2], [5, 40], [2, 0.001]))


def test_too_few_values_for_the_components():
    with pytest.raises(jm.FitError, match="NO_MAXIMUM: .* Use fewer components"):
        jm.fit(TWO, [1, 2, 4, 7])


def test_counts_that_one_component_explains():
    with pytest.raises(jm.FitError, match="Use fewer components"):
        jm.fit(jm.mixture("poisson", 2), [1, 2, 3, 4], weights=[10, 40, 40, 10])


def test_censored_components_with_fixed_weights():
    rng = np.random.default_rng(1)
    life = np.r_[rng.exponential(1, 70), rng.exponential(20, 30)]
    data, failed = jm.Censored.right(life.clip(max=25), life < 25), life < 25
    fit = jm.fit(jm.mixture("exponential", 2), data, fixed={"weight": [0.3, 0.7]})

    def loss(logs):
        peer, times = stats.expon(0, np.exp(-logs)), data.lower[:, None]
        return -np.log(
            np.where(failed[:, None], peer.pdf(times), peer.sf(times)) @ [0.3, 0.7]
        ).sum()

    best = optimize.minimize(loss, np.log([0.05, 1]), method="Nelder-Mead", tol=1e-10)
    assert_allclose(fit.params["rate"], np.exp(best.x), rtol=1e-6)


def test_a_batch_of_mixtures(fit):
    fits = jm.fit_many(TWO, [X, np.ones(300), X + 7])
    assert_array_equal(fits.converged, [True, False, True])
    assert_allclose(fits.params["loc"][::2], fit.params["loc"] + [[0], [7]], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: jm.mixture("normal", 1), "from 2 to 20"),
        (lambda: jm.mixture("normal", 2.5), "from 2 to 20"),
        (lambda: jm.mixture("normal", 2, starts=0), "starts must be"),
        (lambda: jm.mixture("uniform", 2), "cannot be mixed"),
        (lambda: jm.mixture(TWO, 2), "combined again"),
        (lambda: jm.zero_inflated("normal"), "negative values"),
        (lambda: jm.fit(TWO, X, fixed={"weight": [0.5, 0.6]}), "sum to 1"),
        (lambda: jm.fit(TWO, X, bounds={"weight": (0.1, 1)}), "cannot be bounded"),
    ],
)
def test_refusals(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


ZIP, COUNTS = jm.zero_inflated("poisson"), np.arange(5)


def test_extra_zeros_leave_the_rate_to_the_other_counts():
    fit = jm.fit(ZIP, COUNTS, weights=[50, 14, 17, 12, 7])
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - 112 / 50, 0.1, 5, xtol=1e-14)
    zero_prob = 1 - 1.12 / rate
    assert_params(fit, {"rate": rate, "zero_prob": zero_prob})
    assert_allclose(fit.cdf(COUNTS), zero_prob + (1 - zero_prob) * stats.poisson.cdf(COUNTS, rate))
    assert np.mean(fit.sample(4000, seed=0) == 0) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("zeros", [0, 5])
def test_no_extra_zeros_is_the_plain_family(zeros):
    weights = np.array([zeros, 14, 17, 12, 7])
    fit, rate = jm.fit(ZIP, COUNTS, weights=weights), 112 / weights.sum()
    assert (fit.status, fit.params["zero_prob"]) == (jm.Status.BOUNDARY, 0)
    assert fit.params["rate"] == pytest.approx(rate, rel=1e-7)
    assert fit.se["rate"] == pytest.approx((rate / weights.sum()) ** 0.5)
    assert fit.loglik == pytest.approx(weights @ stats.poisson.logpmf(COUNTS, rate), abs=1e-7)
    assert_allclose(fit.pdf(COUNTS), stats.poisson.pmf(COUNTS, rate), rtol=1e-6)


def test_only_zeros():
    with pytest.raises(jm.FitError, match="NOT_IDENTIFIED: Every value is zero"):
        jm.fit(ZIP, [0, 0, 0])


def test_a_continuous_family_has_only_extra_zeros():
    fit = jm.fit(jm.zero_inflated("exponential"), [0, 0, 0, 1, 2, 3, 6, 8])
    assert_params(fit, {"zero_prob": 3 / 8, "rate": 1 / 4})
    assert_allclose(fit.quantile([0.2, 11 / 16]), [0, 4 * np.log(2)])


def test_a_limit_of_the_family_keeps_its_extra_zeros():
    weights = [40, 5, 30, 30, 5]
    fit = jm.fit(jm.zero_inflated("negative_binomial"), COUNTS, weights=weights)
    simpler = jm.fit(ZIP, COUNTS, weights=weights).params
    assert (fit.status, fit.params["size"]) == (jm.Status.BOUNDARY, np.inf)
    assert_params(fit, {"mean": simpler["rate"], "zero_prob": simpler["zero_prob"]})
