"""Profile and Wald intervals and sandwich errors, against formulas, scipy and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxmle as jm

RNG = np.random.default_rng(0)
X, CUT, Z = 3 * RNG.weibull(1.7, 25), stats.chi2.ppf(0.95, 1), stats.norm.ppf(0.975)


def crossings(deviance, centre, low, high, cut=CUT):
    return [
        optimize.brentq(lambda v: deviance(v) - cut, end, centre, xtol=1e-13) for end in (low, high)
    ]


def exponential_ends(failures, exposure):
    def deviance(rate):
        return 2 * (rate * exposure - failures - failures * np.log(rate * exposure / failures))

    return crossings(deviance, failures / exposure, 1e-9, 1e3)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1, 1e6)])
def test_a_normals_profile(unit, offset):
    ends, n = jm.fit("normal", offset + unit * X).confint(0.9), len(X)
    cut = stats.chi2.ppf(0.9, 1)
    reach = X.std() * np.sqrt(np.expm1(cut / n))
    assert_allclose(np.subtract(ends["loc"], offset) / unit, X.mean() + np.r_[-reach, reach], 1e-7)
    ratios = crossings(lambda r: n * (2 * np.log(r) + r**-2 - 1), 1, 0.1, 9, cut)
    assert_allclose(ends["scale"], unit * X.std() * np.array(ratios), 1e-7)


def test_a_censored_batch_with_failures_and_unequal_lengths():
    datasets = [jm.Censored.right(X[:n].clip(max=4), X[:n] < 4) for n in (25, 9)]
    fits = jm.fit_many("exponential", [*datasets, [-1.0], jm.Censored.right([1, 2], False)])
    expected = [exponential_ends((X[:n] < 4).sum(), X[:n].clip(max=4).sum()) for n in (25, 9)]
    assert_allclose(np.transpose(fits.confint()["rate"]), expected + [[np.nan] * 2] * 2, 1e-7)
    assert np.isnan(fits.confint(method="wald")["rate"][0][2:]).all()


def test_a_stack_with_missing_values():
    fits = jm.fit_many("exponential", [[1, 2, np.nan], [1, 2, 9]], missing="drop")
    expected = [exponential_ends(2, 3), exponential_ends(3, 12)]
    assert_allclose(np.transpose(fits.confint()["rate"]), expected, 1e-7)
    assert_allclose(fits[0].confint()["rate"], expected[0], 1e-7)


def test_a_boundary_fit_has_one_side():
    assert jm.fit("poisson", [0] * 12).confint()["rate"] == (0, pytest.approx(CUT / 24, 1e-7))


def test_bounds_cut_an_interval_short():
    fit = jm.fit("exponential", X, bounds={"rate": (0.9 / X.mean(), None)})
    low, high = fit.confint()["rate"]
    assert (low, high) == (0.9 / X.mean(), pytest.approx(exponential_ends(25, X.sum())[1]))


def test_a_limit_leaves_an_end_open():
    k = np.array([1, 2, 2, 3, 3, 3, 4, 4, 5, 6])
    ends = jm.fit("negative_binomial", k).confint()
    top = stats.poisson.logpmf(k, k.mean()).sum()

    def deviance(size):
        return 2 * (top - stats.nbinom.logpmf(k, size, size / (size + k.mean())).sum())

    assert ends["size"] == (
        pytest.approx(optimize.brentq(lambda s: deviance(s) - CUT, 0.1, 99)),
        np.inf,
    )


def test_the_profile_takes_the_higher_of_two_branches():
    """Where the scale is large, a half-normal from either end may beat every finite shape."""
    x = stats.skewnorm.rvs(1, size=20, random_state=np.random.default_rng(1))
    fit = jm.fit("skew_normal", x)
    scale = fit.confint()["scale"][1]
    halves = [stats.halfnorm.logpdf(abs(x - end), 0, scale).sum() for end in (x.min(), x.max())]
    assert 2 * (fit.loglik - max(halves)) == pytest.approx(CUT, abs=2e-3)


def test_a_uniforms_ends_are_exact():
    ends, reach = jm.fit("uniform", X).confint(), np.ptp(X) * (0.05 ** (-1 / 24) - 1)
    assert_allclose(
        [ends["low"], ends["high"]], [X.min() - np.r_[reach, 0], X.max() + np.r_[0, reach]], 1e-6
    )
    assert ends["low"][1] == X.min()


def test_a_uniforms_median_is_exact():
    low, high = jm.fit("uniform", X).derive_quantile(0.5).interval
    reach = np.ptp(X) * (0.05 ** (-1 / 24) - 1) / 2
    assert_allclose([low, high], (X.min() + X.max()) / 2 + np.r_[-reach, reach], 1e-6)


def test_a_paretos_scale_is_exact():
    x = np.exp(X / 3)
    reach = np.log(x / x.min()).mean() * (0.05 ** (-1 / 24) - 1)
    assert_allclose(jm.fit("pareto", x).confint()["scale"], x.min() * np.exp([-reach, 0]), 1e-6)


def test_wald_intervals_stay_in_range():
    fit = jm.fit("binomial", [1], fixed={"trials": 20})
    logits = np.log(1 / 19) + np.r_[-Z, Z] * np.sqrt(1 + 1 / 19)
    assert fit.confint(method="wald") == {"p": pytest.approx(1 / (1 + np.exp(-logits)))}


def test_an_angles_intervals_pass_the_end_of_its_range():
    fit = jm.fit("von_mises", np.pi - 0.01 + (X - X.mean()) / 3)
    expected = fit.params["loc"] + np.r_[-Z, Z] * fit.se["loc"]
    assert_allclose(fit.confint(method="wald")["loc"], expected)
    assert_allclose(fit.confint(method="bootstrap")["loc"], expected, atol=fit.se["loc"] / 2)


@pytest.fixture(scope="module")
def weibull():
    return jm.fit("weibull", X)


def weibull_ends(fit, scale_of, centre, low, high):
    """For a number that gives the scale, with the shape."""

    def deviance(value):
        def loss(shape):
            return -stats.weibull_min.logpdf(X, shape, 0, scale_of(value, shape)).sum()

        return 2 * (
            fit.loglik
            + optimize.minimize_scalar(loss, bounds=(0.3, 9), options={"xatol": 1e-9}).fun
        )

    return crossings(deviance, centre, low, high)


def test_a_quantile_three_ways(weibull):
    shape, scale = weibull.params.values()
    b10, hazard = stats.weibull_min.ppf(0.1, shape, 0, scale), -np.log(0.9)
    slopes = b10 * np.array([-np.log(hazard) / shape**2, 1 / scale])
    ends = weibull_ends(weibull, lambda x, shape: x / hazard ** (1 / shape), b10, 0.05, 3)
    for found in [
        weibull.derive_quantile(0.1),
        weibull.derive(lambda p: p["scale"] * hazard ** (1 / p["shape"])),
    ]:
        assert found[:2] == pytest.approx((b10, np.sqrt(slopes @ weibull.cov @ slopes)))
        assert_allclose(found.interval, ends, 1e-6)
    wald = weibull.derive_quantile(0.1, method="wald")
    assert_allclose(wald.interval, b10 * np.exp(np.r_[-Z, Z] * wald.se / b10))


def test_a_tiny_probability_keeps_its_digits(weibull):
    found, own = (
        weibull.derive_sf(12),
        weibull.derive(lambda p: jnp.exp(-((12 / p["scale"]) ** p["shape"]))),
    )
    hazards = weibull_ends(
        weibull, lambda h, shape: 12 / h ** (1 / shape), -weibull.logsf(12), 2, 200
    )
    assert_allclose([found.interval, own.interval], [np.exp(-np.array(hazards[::-1]))] * 2, 1e-4)


def test_a_function_of_any_shape_may_cross_zero():
    fit = jm.fit("exponential", X)
    ends, shifts = (
        np.array(exponential_ends(25, X.sum())),
        fit.params["rate"] + np.r_[-0.01, 0.01, 5],
    )
    found = fit.derive(lambda p: {"gap": p["rate"] - shifts, "mean": 1 / p["rate"]})
    assert_allclose([end["gap"] for end in found.interval], ends[:, None] - shifts, 1e-6)
    assert_allclose([end["mean"] for end in found.interval], 1 / ends[::-1], 1e-6)


def test_a_function_is_read_afresh_on_each_call(compilations):
    fit, factors = jm.fit("exponential", X), [np.ones(2)]

    def scaled(params):
        return factors[-1] * params["rate"]

    first = fit.derive(scaled)
    factors.append(np.full(2, 3.0))
    compilations.clear()
    assert_allclose(fit.derive(scaled).interval, 3 * np.array(first.interval))
    assert not compilations


DESIGN = np.c_[np.ones(60), RNG.normal(size=60)]
COUNTS, GROUPS = RNG.negative_binomial(2, 0.3, 60), RNG.choice(list("abcdefgh"), 60)


def poisson_regression(params, data):
    eta = data["X"] @ params["beta"]
    return data["y"] * eta - jnp.exp(eta) - gammaln(data["y"] + 1.0)


REGRESSION = jm.Model(poisson_regression, {"beta": jm.real(2)})


@pytest.fixture(scope="module")
def regression():
    return jm.fit(REGRESSION, {"X": DESIGN, "y": COUNTS})


def test_a_custom_models_profile(regression):
    for slope in np.array(regression.confint()["beta"])[:, 1]:
        held = sm.Poisson(COUNTS, DESIGN[:, :1], offset=slope * DESIGN[:, 1]).fit(disp=0)
        assert 2 * (regression.loglik - held.llf) == pytest.approx(CUT, abs=1e-5)


def test_sandwich_errors_equal_statsmodels(regression):
    peer, codes = sm.Poisson(COUNTS, DESIGN), np.unique(GROUPS, return_inverse=True)[1]
    plain = peer.fit(disp=0, cov_type="HC0")
    assert_allclose(regression.sandwich().cov, plain.cov_params(), 1e-6)
    assert_allclose(regression.sandwich().confint()["beta"], plain.conf_int().T, 1e-6)
    clustered = peer.fit(disp=0, cov_type="cluster", cov_kwds={"groups": codes})
    assert_allclose(regression.sandwich(GROUPS).se["beta"], clustered.bse, 1e-6)


def test_sandwich_errors_of_weighted_censored_rows_with_one_missing():
    failed, weights = X < 4, np.arange(25) % 3
    times = np.r_[X.clip(max=4)[:-1], np.nan]
    data = jm.Censored.right(times, failed)
    fit = jm.fit("exponential", data, weights=weights, truncate=(0.01, None), missing="drop")
    rate = fit.params["rate"]
    scores, information = (
        np.nan_to_num(failed / rate - times + 0.01),
        weights[:-1] @ failed[:-1] / rate**2,
    )
    assert fit.sandwich().se["rate"] == pytest.approx(np.sqrt(weights @ scores**2) / information)
    halves = np.arange(25) < 12
    sums = [weights[half] @ scores[half] for half in (halves, ~halves)]
    assert fit.sandwich(halves).se["rate"] == pytest.approx(
        np.sqrt(2 * np.dot(sums, sums)) / information
    )


def test_refusals(weibull, x64):
    for call, error, complaint in [
        (lambda: weibull.confint(95), ValueError, "such as 0.95"),
        (lambda: weibull.confint(method="walds"), ValueError, "Did you mean 'wald'"),
        (lambda: weibull.confint(seed=1), TypeError, "only method"),
        (lambda: weibull.derive(lambda p: np.exp(p["shape"])), TypeError, "jax.numpy"),
        (lambda: weibull.derive_quantile(1), ValueError, "strictly inside"),
        (lambda: weibull.sandwich([1, 2]), jm.DataError, "each of 25 rows"),
        (lambda: weibull.sandwich([None] + [1] * 24), jm.DataError, "1 missing label"),
        (lambda: weibull.sandwich(np.ones(25)), jm.DataError, "two clusters"),
        (lambda: jm.fit("poisson", [1, 2]).derive_quantile(0.5), ValueError, "jumps"),
        (lambda: jm.fit("normal", [1, 1], throw=False).confint(), jm.FitError, "needs a maximum"),
        (lambda: jax.jit(lambda fit: fit.confint())(weibull), TypeError, "outside jax.jit"),
    ]:
        with pytest.raises(error, match=complaint):
            call()


def test_nothing_estimated_has_no_interval():
    fit = jm.fit("exponential", X, fixed={"rate": 2})
    assert fit.confint() == {}
    assert_array_equal(np.hstack(fit.derive(lambda p: 1 / p["rate"])), [0.5, 0, 0.5, 0.5])
