"""The bootstrap, tests of fit, ratio tests and comparisons, against theory and scipy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm
from jaxmle.inference import drawing

RNG = np.random.default_rng(0)
X = RNG.exponential(2, 30)
CUSTOM = jm.Model(
    lambda params, x: jnp.log(params["rate"]) - params["rate"] * x,
    {"rate": jm.positive()},
    sample=lambda params, key, n: jax.random.exponential(key, (n,)) / params["rate"],
)


@pytest.fixture(scope="module")
def fit():
    return jm.fit("exponential", X)


@pytest.mark.parametrize("model", ["exponential", CUSTOM])
def test_parametric_refits_follow_their_known_distribution(model):
    rates = jm.fit(model, X).bootstrap(parametric=True).params["rate"]
    assert stats.kstest(30 / X.mean() / rates, stats.gamma(30).cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_resampled_intervals_equal_scipys(fit, method):
    peer = stats.bootstrap([X], np.mean, n_resamples=100_000, method=method, rng=0)
    found = fit.bootstrap(100_000).derive(lambda p: 1 / p["rate"], method=method)
    assert found.se == pytest.approx(X.std() / 30**0.5, rel=0.01)
    assert_allclose(found.interval, peer.confidence_interval, rtol=0.01)


def test_the_seed_decides(fit):
    first, again, other = (fit.bootstrap(seed=seed).params["rate"] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert fit.confint(method="bootstrap", seed=1) == fit.bootstrap(seed=1).confint()


def test_weights_are_resampled_as_observations():
    found = (
        jm.fit("exponential", [1, 5], weights=[300, 100])
        .bootstrap()
        .derive(lambda p: 1 / p["rate"])
    )
    assert found.se == pytest.approx(np.sqrt(3 / 400), rel=0.06)


def test_failed_refits_are_counted():
    boot = jm.fit("exponential", jm.Censored.right([1, 2, 3], [1, 0, 0])).bootstrap()
    failed = boot.failures[jm.Status.NO_MAXIMUM]
    assert failed / 2000 == pytest.approx(8 / 27, abs=0.04)
    assert len(boot.params["rate"]) == 2000 - failed
    assert f"{failed} NO_MAXIMUM" in str(boot)
    with pytest.warns(RuntimeWarning, match="enough to shift"):
        boot.confint(method="percentile")


def test_a_uniforms_bootstrap_reaches_beyond_the_data():
    low, high = jm.fit("uniform", X).confint(method="bootstrap")["high"]
    assert low == X.max()
    assert high - low == pytest.approx(np.ptp(X) * stats.beta.ppf(0.95, 1, 30), rel=0.1)


def drawn(data, **options):
    fit = jm.fit("exponential", data, **options)
    scheme = drawing.by_model(fit)
    return fit.params["rate"], scheme.completed(scheme.draw(np.random.default_rng(0), 1000))


def test_draws_keep_their_windows_and_both_limits():
    low = np.arange(30) % 2 * 0.1
    x = X + low
    lower, upper = np.where(x < 0.5, -np.inf, x.clip(max=3)), np.where(x > 3, np.inf, x.clip(0.5))
    rate, stack = drawn(jm.Censored(lower, upper), truncate=(low, None))
    right, left = stack.upper == np.inf, stack.data == -np.inf
    assert (set(stack.data[right]), set(stack.upper[left])) == ({3}, {0.5})
    assert right.mean() == pytest.approx(np.exp(-rate * (3 - low)).mean(), abs=0.01)
    assert left.mean() == pytest.approx(-np.expm1(-rate * (0.5 - low)).mean(), abs=0.01)
    assert_array_equal(stack.window[0][7], low)


def test_random_censoring_is_drawn_at_its_own_rate():
    life, end = np.random.default_rng(1).exponential([[1], [2]], (2, 500))
    _, stack = drawn(jm.Censored.right(np.minimum(life, end), life < end))
    assert np.mean(stack.upper == np.inf) == pytest.approx(np.mean(life > end), abs=0.02)


def test_draws_reach_a_window_far_out():
    rate, stack = drawn(1000 + X, truncate=(1000, None))
    assert stats.kstest((stack.data[:50].ravel() - 1000) * rate, "expon").pvalue > 1e-3


def test_draws_keep_their_bins_even_empty_ones():
    rate, stack = drawn(jm.Binned([0, 1, 2, 3, np.inf], [6e8, 0, 3e8, 1e8]))
    expected = np.diff(stats.expon.cdf([-np.inf, 0, 1, 2, 3, np.inf], 0, 1 / rate))
    assert_allclose(stack.weights.mean(axis=0) / 1e9, expected, atol=1e-5)


@pytest.mark.parametrize("statistic", ["ad", "ks", "cvm"])
def test_fit_statistics_and_pvalues_equal_scipys(fit, statistic):
    peer = stats.goodness_of_fit(
        stats.expon, X, known_params={"loc": 0}, statistic=statistic, rng=0
    )
    found = fit.goodness_of_fit(statistic, replicates=4999)
    assert found.statistic == pytest.approx(peer.statistic)
    assert found.pvalue == pytest.approx(peer.pvalue, abs=0.03)


def test_weighted_rows_give_the_statistic_of_repeated_ones():
    weights = 1 + np.arange(30) % 3
    peer = stats.anderson(X.repeat(weights), "expon", method="interpolate")
    assert jm.fit("exponential", X, weights=weights).goodness_of_fit().statistic == pytest.approx(
        peer.statistic
    )


def test_pearsons_statistic_for_counts():
    seen = np.array([30, 41, 20, 19])
    fit = jm.fit("binomial", np.arange(4), weights=seen, fixed={"trials": 3})
    peer = stats.chisquare(seen, 110 * stats.binom.pmf(np.arange(4), 3, fit.params["p"]), ddof=1)
    found = fit.goodness_of_fit(replicates=4999)
    assert found.statistic == pytest.approx(peer.statistic)
    assert found.pvalue == pytest.approx(peer.pvalue, abs=0.003)


OBSERVERS = {
    "censored": lambda x: ("exponential", jm.Censored.right(x.clip(max=2), x < 2)),
    "binned": lambda x: (
        "exponential",
        jm.Binned(*np.histogram(x, [0, 0.4, 0.8, 1.4, 2, np.inf])[::-1]),
    ),
    "custom": lambda x: (CUSTOM, x),
}


@pytest.mark.parametrize("kind", OBSERVERS)
def test_a_fit_test_accepts_the_truth_and_rejects_a_wrong_shape(kind):
    def pvalue(x):
        return jm.fit(*OBSERVERS[kind](x)).goodness_of_fit(replicates=99).pvalue

    rng = np.random.default_rng(2)
    assert (
        stats.kstest([pvalue(rng.exponential(size=100)) for _ in range(30)], "uniform").pvalue
        > 0.01
    )
    assert pvalue(rng.weibull(2.5, 100)) == 0.01


def test_a_ratio_test_inside_the_range(fit):
    found = jm.likelihood_ratio_test(fit, jm.fit("weibull", X[::-1]))
    top = stats.weibull_min.logpdf(X, *stats.weibull_min.fit(X, floc=0)).sum()
    assert found.statistic == pytest.approx(
        2 * (top - stats.expon.logpdf(X, 0, X.mean()).sum()), abs=1e-6
    )
    assert (found.df, found.pvalue) == (1, pytest.approx(stats.chi2.sf(found.statistic, 1)))


def test_a_ratio_test_on_a_boundary():
    def test(k):
        return jm.likelihood_ratio_test(jm.fit("poisson", k), jm.fit("negative_binomial", k))

    spread = test([0, 0, 1, 1, 2, 3, 5, 8])
    assert spread.pvalue == pytest.approx(stats.chi2.sf(spread.statistic, 1) / 2)
    assert test([1, 2, 2, 3]).pvalue == 1


def test_a_ratio_test_of_a_cliff_is_simulated():
    x = 0.05 + np.linspace(0, 1, 30)
    found = jm.likelihood_ratio_test(jm.fit("uniform", x, fixed={"low": 0}), jm.fit("uniform", x))
    assert found.pvalue == pytest.approx((1 / 1.05) ** 29, abs=0.04)


def test_ratio_tests_that_make_no_sense(fit):
    for pair, complaint in [
        ((fit, jm.fit("weibull", X[1:])), "different data"),
        ((fit, jm.fit("weibull", X * 2)), "different data"),
        ((fit, jm.fit("weibull", X, weights=np.full(30, 2))), "different data"),
        ((jm.fit("weibull", X), fit), "the order is"),
        ((fit, jm.fit("lognormal", X)), "no special case"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            jm.likelihood_ratio_test(*pair)


def test_a_comparison_ranks_and_explains():
    x = np.r_[X, 0]
    table = jm.compare(x, ["normal", "exponential", "weibull", "poisson"], criterion="aicc")
    logliks = [
        stats.expon.logpdf(x, 0, x.mean()).sum(),
        stats.norm.logpdf(x, x.mean(), x.std()).sum(),
    ]
    aicc = -2 * np.array(logliks) + [2 + 4 / 29, 4 + 12 / 28]
    assert_allclose([row.aicc for row in table], aicc)
    assert table["normal"].weight == pytest.approx(1 / (1 + np.exp(np.ptp(aicc) / 2)))
    assert table.best.model.name == "exponential"
    assert "zero value" in table.excluded["weibull"]
    assert "cannot be ranked against mass functions" in table.excluded["poisson"]
    assert "Not ranked: weibull" in str(table)


def test_counts_are_compared_as_counts_unless_asked():
    k, names = [1, 2, 2, 3, 7], ["poisson", "geometric", "binomial", "exponential"]
    assert set(jm.compare(k, names).excluded) == {"binomial", "exponential"}
    assert set(jm.compare(k, names, fixed={"trials": 9}).excluded) == {"exponential"}
    assert [row.name for row in jm.compare(k, names, discrete=False)] == ["exponential"]


def test_bad_data_is_an_error_of_the_comparison():
    with pytest.raises(jm.DataError, match="missing"):
        jm.compare([1.5, np.nan], ["normal", "exponential"])
    with pytest.raises(jm.FitError, match="No model"):
        _ = jm.compare([1.5, 1.5], ["normal"]).best


def test_users_text_stays_text_in_html():
    model = jm.Model(
        lambda p, x: CUSTOM.log_prob({"rate": p["<i>"]}, x), {"<i>": jm.positive()}, name="<script>"
    )
    table = jm.compare(X, [model])
    for html in (table._repr_html_(), table.best._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
        assert "<i>" not in html
