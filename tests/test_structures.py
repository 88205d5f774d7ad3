"""Simplexes, ordered vectors and covariance matrices."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import sigmoid
from jax.scipy.stats import multivariate_normal, norm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxmle as jm

CUTOFF = stats.chi2.ppf(0.95, 1)
SHARES = jm.Model(lambda p, k: jnp.log(p["shares"])[k], {"shares": jm.simplex(3)})
KINDS = np.repeat([0, 1, 2], [10, 30, 60])
NORMAL = jm.Model(
    lambda p, x: multivariate_normal.logpdf(x, p["mean"], p["cov"]),
    {"mean": jm.real(2), "cov": jm.covariance(2)},
)
POINTS = np.random.default_rng(0).multivariate_normal([1, -2], [[2, 1], [1, 3]], 100)


def test_shares():
    fit, p = jm.fit(SHARES, KINDS, init={"shares": [0.8, 0.1, 0.1]}), np.array([0.1, 0.3, 0.6])
    assert_allclose(fit.params["shares"], p, rtol=1e-7)
    assert_allclose(fit.cov, (np.diag(p) - np.outer(p, p)) / 100, rtol=1e-6)
    assert fit.aic == pytest.approx(4 - 200 * p @ np.log(p))
    ends = np.array(fit.confint()["shares"])
    deviance = 200 * (p * np.log(p / ends) + (1 - p) * np.log((1 - p) / (1 - ends)))
    assert_allclose(deviance, CUTOFF, rtol=1e-5)
    assert (np.abs(np.array(fit.confint(method="wald")["shares"]) - ends) < 0.01).all()
    assert_allclose(fit.bootstrap(1000).se["shares"], fit.se["shares"], rtol=0.1)


def test_an_empty_category_is_on_the_boundary():
    fit = jm.fit(SHARES, np.repeat([0, 2], [40, 60]))
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(fit.params["shares"], [0.4, 0, 0.6], rtol=1e-6)
    assert_allclose(
        fit.se["shares"], [0.024**0.5 / 10**0.5, np.nan, 0.024**0.5 / 10**0.5], rtol=1e-5
    )
    low, high = fit.confint()["shares"]
    assert (low[1], high[1]) == pytest.approx((0, -np.expm1(-CUTOFF / 200)), rel=1e-5)


@pytest.mark.parametrize("units", [(1, 1), (1e6, 1e-5)])
def test_a_multivariate_normal(units):
    x = POINTS * units
    fit, cov = jm.fit(NORMAL, x), np.cov(x.T, bias=True)
    assert_allclose(fit.params["mean"], x.mean(axis=0), rtol=1e-7)
    assert_allclose(fit.params["cov"], cov, rtol=1e-7)
    variances = cov.diagonal()
    assert_allclose(fit.se["cov"] ** 2, (cov**2 + np.outer(variances, variances)) / 100, rtol=1e-6)
    assert fit.aic == pytest.approx(10 - 2 * fit.loglik)
    ratios = variances / np.array([end.diagonal() for end in fit.confint()["cov"]])
    assert_allclose(100 * (ratios - np.log(ratios) - 1), CUTOFF, rtol=1e-5)
    assert_allclose(fit.bootstrap(500).se["cov"], fit.se["cov"], rtol=0.25)


def test_fixed_values_and_their_checks():
    fit = jm.fit(NORMAL, POINTS, fixed={"cov": [[2, 1], [1, 3]]})
    assert_allclose(fit.cov, np.array([[2, 1], [1, 3]]) / 100)
    for cov, fault in [([[1, 2], [2, 1]], "positive definite"), ([[2, 1], [0, 2]], "symmetric")]:
        for option in ("fixed", "init"):
            with pytest.raises(ValueError, match=fault):
                jm.fit(NORMAL, POINTS, **{option: {"cov": cov}})
    with pytest.raises(ValueError, match="must sum to 1"):
        jm.fit(SHARES, KINDS, init={"shares": [0.5, 0.5, 0.5]})
    with pytest.raises(ValueError, match="tied together"):
        jm.fit(SHARES, KINDS, bounds={"shares": (0.1, 1)})


def test_points_on_a_line_have_no_maximum():
    for slope in (2, 0.37, -1e3):
        with pytest.raises(jm.FitError, match="NO_MAXIMUM: .* cov is singular"):
            jm.fit(NORMAL, POINTS[:, [0, 0]] * [1, slope] + [0, 3])


def test_a_singular_covariance_beside_noise_is_on_the_boundary():
    model = jm.Model(
        lambda p, x: multivariate_normal.logpdf(x, jnp.zeros(2), p["cov"] + 3 * jnp.eye(2)),
        {"cov": jm.covariance(2)},
    )
    x = POINTS - POINTS.mean(axis=0)
    values, axes = np.linalg.eigh(x.T @ x / 100)
    fit = jm.fit(model, x)
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(fit.params["cov"], axes * np.maximum(values - 3, 0) @ axes.T, rtol=1e-6)


def test_ordinal_regression_is_statsmodels():
    def log_prob(params, data):
        below = sigmoid(params["cuts"][None] - params["slope"] * data["x"][:, None])
        shares = jnp.diff(below, prepend=0.0, append=1.0)
        return jnp.log(shares[jnp.arange(len(shares)), data["y"]])

    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    y = np.digitize(rng.logistic(x), [-1, 0, 1.5])
    model = jm.Model(log_prob, {"slope": jm.real(), "cuts": jm.ordered(3)})
    fit = jm.fit(model, {"x": x, "y": y})
    peer = OrderedModel(y, x[:, None], distr="logit")
    theirs = peer.fit(method="newton", disp=0)
    assert_allclose(
        fit.params["cuts"], peer.transform_threshold_params(theirs.params)[1:-1], atol=1e-5
    )
    assert_allclose([fit.se["slope"], fit.se["cuts"][0]], theirs.bse[:2], rtol=1e-4)
    with pytest.raises(ValueError, match="strictly increasing"):
        jm.fit(model, {"x": x, "y": y}, init={"cuts": [0, 2, 1]})


def test_an_order_that_binds_pools_its_neighbours():
    model = jm.Model(lambda p, d: norm.logpdf(d[0], p["means"][d[1]]), {"means": jm.ordered(3)})
    y = np.array([0.0, 3.0, 2.0])
    fit = jm.fit(model, (y, np.arange(3)))
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(fit.params["means"], optimize.isotonic_regression(y).x, atol=1e-6)
    assert "means[2] equals means[1]" in fit.message
