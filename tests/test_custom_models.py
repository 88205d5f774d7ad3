"""jm.Model and its constraints."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import log_sigmoid
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle as jm


def linear(params, data):
    return norm.logpdf(data["y"], data["X"] @ params["beta"], params["scale"])


REGRESSION = jm.Model(linear, {"beta": jm.real(3), "scale": jm.positive()})


def regression_data(seed, units=(1, 1, 1)):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(40), rng.normal(size=(40, 2))])
    return {"X": X * units, "y": X @ [5, -2, 0.5] + rng.normal(size=40)}


@pytest.mark.parametrize("units", [(1, 1, 1), (1, 1e8, 1e-8)])
def test_regression_is_least_squares(units):
    fit = jm.fit(REGRESSION, regression_data(0, units))
    X, y = regression_data(0).values()
    beta, [squares], *_ = np.linalg.lstsq(X, y)
    se = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 40)
    assert_allclose(fit.params["beta"] * units, beta, rtol=1e-6)
    assert_allclose(fit.se["beta"] * units, se, rtol=1e-6)
    assert fit.params["scale"] == pytest.approx(np.sqrt(squares / 40))
    assert fit.free == ["beta[0]", "beta[1]", "beta[2]", "scale"]


def test_weights_and_missing_rows():
    data, weights = regression_data(1), np.arange(40) % 3
    root = np.sqrt(weights[:-2])
    beta = np.linalg.lstsq(data["X"][:-2] * root[:, None], data["y"][:-2] * root)[0]
    data["X"][-2:, 1] = np.nan
    fit = jm.fit(REGRESSION, data, weights=weights, missing="drop")
    assert_allclose(fit.params["beta"], beta, rtol=1e-6)
    with pytest.raises(jm.DataError, match=r"2 missing values in the data\['X'\].* position 38, 1"):
        jm.fit(REGRESSION, data)


def test_a_batch_of_regressions():
    datasets = [regression_data(seed) for seed in range(5)]
    expected = [np.linalg.lstsq(*data.values())[0] for data in datasets]
    stacked = {name: np.stack([data[name] for data in datasets]) for name in "Xy"}
    for batch in (datasets, stacked):
        assert_allclose(jm.fit_many(REGRESSION, batch).params["beta"], expected, rtol=1e-6)


def test_collinear_columns_are_not_identified():
    data = regression_data(2)
    data["X"][:, 2] = 3 * data["X"][:, 1]
    with pytest.raises(jm.FitError, match=r"NOT_IDENTIFIED: .* beta\[1\] and beta\[2\]"):
        jm.fit(REGRESSION, data)


def test_a_perfect_fit_has_no_maximum():
    data = regression_data(3)
    data["y"] = data["X"] @ [1.0, 2.0, 3.0]
    assert jm.fit(REGRESSION, data, throw=False).status == jm.Status.NO_MAXIMUM


def test_separated_classes_have_no_maximum():
    model = jm.Model(lambda p, x: log_sigmoid(p["slope"] * x), {"slope": jm.real()})
    with pytest.raises(jm.FitError, match="NO_MAXIMUM: .* slope rises"):
        jm.fit(model, [0.5, 1.0, 2.0])
    assert jm.fit(model, [1.0, 1.0, -1.0]).params["slope"] == pytest.approx(np.log(2))


def test_an_interval_and_its_limit():
    model = jm.Model(lambda p, x: norm.logpdf(x, p["loc"]), {"loc": jm.interval(-1, 2)})
    inside, outside = jm.fit(model, [0.0, 1.0]), jm.fit(model, [3.0, 4.0])
    assert (inside.params["loc"], inside.se["loc"]) == pytest.approx((0.5, 0.5**0.5))
    assert (outside.status, outside.params["loc"]) == (jm.Status.BOUNDARY, 2)


def test_a_total_over_dependent_rows():
    def autoregression(params, x):
        return jnp.sum(norm.logpdf(x[1:], params["phi"] * x[:-1]))

    x = np.random.default_rng(4).normal(size=50)
    model = jm.Model(autoregression, {"phi": jm.interval(-1, 1)})
    assert jm.fit(model, x).params["phi"] == pytest.approx(x[1:] @ x[:-1] / (x[:-1] @ x[:-1]))
    with pytest.raises(jm.DataError, match="log_prob gives one total"):
        jm.fit(model, x, weights=np.ones(50))


def test_a_start_from_the_data():
    def log_prob(params, x):
        return jnp.log(params["end"] - x) - (params["end"] - x)

    params, x = {"end": jm.real()}, [4.0, 4.0]
    with pytest.raises(jm.FitError, match="not finite at the start"):
        jm.fit(jm.Model(log_prob, params), x)
    fit = jm.fit(jm.Model(log_prob, params, init=lambda x: {"end": x.max() + 3}), x)
    assert fit.params["end"] == pytest.approx(5)


def test_mistakes_in_a_model():
    with pytest.raises(TypeError, match="needs a constraint"):
        jm.Model(linear, {"scale": jm.positive})
    with pytest.raises(ValueError, match="low < high"):
        jm.interval(1, 1)
    data = regression_data(0)
    with pytest.raises(ValueError, match="broadcast against a row"):
        jm.fit(REGRESSION, data | {"y": data["y"][:, None]})
