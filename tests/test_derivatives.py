"""Derivatives through a fit, against formulas and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm

pytestmark = pytest.mark.usefixtures("x64")
X = np.random.default_rng(0).gamma(3, size=15)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 15)


def results(fit):
    return jnp.hstack([*map(jnp.ravel, [*fit.params.values(), fit.cov]), fit.loglik])


def assert_matches_differences(fit_to, *point):
    """Along a random direction, with the differences taken from plain fits."""
    rng, step = np.random.default_rng(2), 1e-5
    way = [rng.normal(size=np.shape(value)) for value in point]

    def along(t):
        return results(
            fit_to(*(value + t * change for value, change in zip(point, way, strict=True)))
        )

    ends = [np.asarray(along(t)) for t in (-step, step)]
    assert_allclose(jax.jacfwd(along)(0.0), (ends[1] - ends[0]) / (2 * step), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("family", ["gamma", "weibull", "normal", "uniform", "pareto"])
def test_in_the_data_and_weights(family):
    assert_matches_differences(lambda x, w: jm.fit(family, x, weights=w, tol=1e-12), X, WEIGHTS)


@pytest.mark.parametrize("count", [14, 15])
def test_a_median(count):
    assert_matches_differences(lambda x: jm.fit("laplace", x), X[:count])


@pytest.mark.parametrize("shape", [2.0, WEIGHTS])
def test_in_a_fixed_value(shape):
    assert_matches_differences(lambda k: jm.fit("weibull", X, fixed={"shape": k}, tol=1e-12), shape)


def test_in_a_bound_that_holds():
    slopes = jax.jacfwd(lambda low: jm.fit("normal", X, bounds={"loc": (low, None)}).params)(9.0)
    assert slopes["loc"] == 1
    error = jax.grad(lambda low: jm.fit("normal", X, bounds={"scale": (low, None)}).se["loc"])(9.0)
    assert error == pytest.approx(15**-0.5)
    assert slopes["scale"] == pytest.approx((9 - X.mean()) / np.sqrt(np.mean((X - 9) ** 2)))


def test_in_censored_times_and_entry_times():
    def rate(times, entry):
        data = jm.Censored.right(times, X < 4)
        return jm.fit("exponential", data, truncate=(entry, None)).params["rate"]

    slope = np.sum(X < 4) / np.sum(X / 2) ** 2  # of events over time at risk
    of_times, of_entry = jax.grad(rate, (0, 1))(X, X / 2)
    assert_allclose(of_times, -slope, rtol=1e-6)
    assert_allclose(of_entry, slope, rtol=1e-6)


def test_backwards_under_jit_and_vmap_and_in_a_batch():
    stack = np.stack([X, 2 * X, -X])
    expected = np.repeat([[-1 / 15 / X.mean() ** 2], [-1 / 60 / X.mean() ** 2], [0]], 15, axis=1)
    each = jax.jit(jax.vmap(jax.grad(lambda x: jm.fit("exponential", x).params["rate"])))
    together = jax.grad(lambda s: jnp.nansum(jm.fit_many("exponential", s).params["rate"]))
    assert_allclose(each(stack), expected)
    assert_allclose(together(stack), expected)


def test_a_quantile_that_is_found_by_a_search():
    def quantile(unit):
        return jm.fit("gamma", unit * X).quantile(0.9)

    shape, _, scale = stats.gamma.fit(X, floc=0)
    assert jax.jit(jax.grad(quantile))(1.0) == pytest.approx(stats.gamma.ppf(0.9, shape, 0, scale))


def test_a_second_derivative():
    found = jax.hessian(lambda x: jm.fit("exponential", x).params["rate"])(X)
    assert_allclose(found, 2 * 15 / X.sum() ** 3)


def test_it_does_not_depend_on_the_steps_taken():
    def loc(x):
        return jm.fit("normal", x, optimizer=optax.adam(0.05)).params["loc"]

    assert_allclose(jax.grad(loc)(X), 1 / 15, rtol=1e-5)


def test_a_missing_row_moves_nothing():
    slopes = jax.grad(lambda x: jm.fit("normal", x, missing="drop").params["loc"])(np.r_[X, np.nan])
    assert_allclose(slopes, [1 / 15] * 15 + [0], atol=1e-12)


def linear(params, data):
    return norm.logpdf(data["y"], data["X"] @ params["beta"], params["scale"])


REGRESSION = jm.Model(linear, {"beta": jm.real(2), "scale": jm.positive()})
DESIGN = np.column_stack([np.ones(15), WEIGHTS])


def test_a_custom_model():
    assert_matches_differences(
        lambda design, y, w: jm.fit(REGRESSION, {"X": design, "y": y}, weights=w, tol=1e-12),
        *(DESIGN, X, WEIGHTS),
    )


def test_tied_parameters():
    model = jm.Model(lambda p, k: jnp.log(p["shares"])[k], {"shares": jm.simplex(3)})
    kinds = np.arange(15) % 3
    assert_matches_differences(lambda w: jm.fit(model, kinds, weights=w, tol=1e-12), WEIGHTS)


def test_a_custom_kink_gives_nan_not_a_wrong_number():
    median = jm.Model(lambda p, x: -abs(x - p["loc"]), {"loc": jm.real()})
    fit = jm.fit(median, X)
    assert fit.params["loc"] == pytest.approx(np.median(X))
    assert "on kinks" in fit.message
    assert np.isnan([fit.sandwich().se["loc"], *fit.influence()["loc"]]).all()
    assert np.isnan(jax.grad(lambda x: jm.fit(median, x).params["loc"])(X)).all()


def test_influence_on_a_mean_and_a_deviation():
    found = jm.fit("normal", np.r_[np.nan, X], missing="drop").influence()
    errors = X - X.mean()
    assert_allclose(found["loc"], np.r_[np.nan, errors / 15])
    assert_allclose(found["scale"], np.r_[np.nan, (errors**2 - X.var()) / (30 * X.std())])


def test_influence_is_statsmodels_dfbeta():
    theirs = sm.OLS(X, DESIGN).fit().get_influence()
    found = jm.fit(REGRESSION, {"X": DESIGN, "y": X}).influence()["beta"]
    assert_allclose(found / (1 - theirs.hat_matrix_diag[:, None]), theirs.dfbeta, rtol=1e-5)
