"""Data as users hold it, and the errors for what cannot be used."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmle as jm

VALUES = [100, 120, 0, 7, 93]


@pytest.mark.parametrize(
    "hold",
    [
        list,
        tuple,
        jnp.array,
        pd.Series,
        pd.DataFrame,
        lambda x: pd.array(x, "Int64"),
        lambda x: np.array(x)[:, None],
        lambda x: np.array(x, ">f8")[::-1],
        lambda x: list(map(Decimal, x)),
        *[lambda x, t=t: np.array(x, t) for t in ["i1", "u1", "i4", "u8", "f2", "f4", object]],
    ],
)
def test_containers_and_types(hold):
    fit = jm.fit("normal", hold(VALUES))
    assert fit.params == pytest.approx({"loc": 64, "scale": np.std(VALUES)}, rel=1e-15)


def test_booleans():
    assert jm.fit("binomial", [True, False, True, True], fixed={"trials": 1}).params["p"] == 0.75


@pytest.mark.parametrize(
    "x",
    [
        [1, np.nan, 5],
        [1, None, 5],
        pd.array([1, pd.NA, 5], "Int64"),
        pd.Series([1, pd.NA, 5]),
        np.ma.array([1, 99, 5], mask=[0, 1, 0]),
    ],
)
def test_missing_values(x):
    with pytest.raises(jm.DataError, match="1 missing value in the data, at position 1"):
        jm.fit("normal", x)
    fit = jm.fit("normal", x, weights=[1, 7, 1], missing="drop")
    assert (fit.params, fit.n_obs) == ({"loc": 3, "scale": 2}, 2)


@pytest.mark.parametrize(
    ("family", "x", "options", "message"),
    [
        ("normal", [], {}, "empty"),
        ("normal", [np.nan], {"missing": "drop"}, "empty"),
        ("normal", [1, 2], {"weights": [0, 0]}, "zero weight"),
        ("normal", [1, np.inf, -np.inf], {}, "2 infinite values .* first at position 1: inf"),
        ("normal", [1, 2j], {}, "1 complex value .* position 1"),
        ("normal", [1, "2", "a"], {}, "2 text values .* position 1"),
        ("normal", np.ones((3, 2)), {}, r"shape is \(3, 2\)"),
        ("normal", [[1, 2], [3]], {}, "unequal lengths"),
        ("normal", {"a": 1}, {}, "not dict"),
        ("normal", np.array([1, 2], "m8[D]"), {}, "dates or durations"),
        ("normal", 2**60 + np.arange(3), {}, "Subtract an offset"),
        ("normal", [1, 1e200], {}, "huge .* change units"),
        ("normal", [1e-200, 2e-200], {}, "tiny .* change units"),
        ("exponential", [1, -2, -3], {}, "2 negative values .* position 1: -2"),
        ("exponential", [np.nan, 1, -2], {"missing": "drop"}, "negative .* position 2"),
        ("weibull", [1, 2, 0], {}, "1 zero value .* position 2"),
        ("gamma", [1, -2], {}, "negative"),
        ("poisson", [1, 2.5], {}, "1 fractional value .* position 1: 2.5"),
        ("binomial", [3, 11], {"fixed": {"trials": 10}}, "position 1.*more successes than trials"),
        ("binomial", [3, 1], {"fixed": {"trials": 9.5}}, "fractional value in the trials"),
        ("binomial", [3, 1], {"fixed": {"trials": [9, 9, 9]}}, "each of 2 rows"),
        ("uniform", [1, 5], {"fixed": {"low": 2}}, "position 0.*outside the support"),
        ("normal", [1, 2], {"weights": [1, -1]}, "1 negative value in the weights, at position 1"),
        ("normal", [1, 2], {"weights": [1, 2, 3]}, "weights must have one value for each of 2"),
        ("normal", [1, 2], {"fixed": {"scale": [1, 0]}}, "impossible value in the scale"),
    ],
)
def test_bad_data(family, x, options, message):
    with pytest.raises(jm.DataError, match=message):
        jm.fit(family, x, **options)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("weibul", {}, "Did you mean 'weibull'"),
        ("Normal", {}, "Did you mean 'normal'"),
        ("gamma", {"fixed": {"shap": 1}}, "Did you mean 'shape'"),
        ("gamma", {"init": {"rat": 1}}, "Did you mean 'rate'"),
        ("normal", {"bounds": {"scal": (1, 2)}}, "Did you mean 'scale'"),
        ("binomial", {}, "needs trials"),
        ("gamma", {"fixed": {"shape": -1}}, "strictly inside"),
        ("gamma", {"bounds": {"shape": (3, 2)}}, "low < high"),
        ("gamma", {"bounds": {"shape": (1, 2)}, "init": {"shape": 3}}, "within its bounds"),
        ("gamma", {"fixed": {"shape": 1}, "init": {"shape": 3}}, "is fixed"),
        ("gamma", {"tol": 0}, "tol must be"),
        ("gamma", {"max_steps": 2.5}, "max_steps must be"),
        ("gamma", {"max_steps": 10**9, "trace": True}, "at most 1,000,000"),
        ("gamma", {"missing": "dorp"}, "Did you mean 'drop'"),
    ],
)
def test_bad_options(family, options, message):
    with pytest.raises(ValueError, match=message):
        jm.fit(family, [1, 2, 3], **options)


def test_bad_values_in_long_data():
    x = np.ones(20_000)
    x[[15_000, 19_999]] = -1
    with pytest.raises(jm.DataError, match="2 negative values .* position 15000"):
        jm.fit("exponential", x)


def test_the_callers_arrays_are_neither_changed_nor_kept():
    x, weights = np.array([[1, np.nan, 3], [-1, 2, 3]]), np.ones((2, 3))
    one = jm.fit("exponential", x[0], weights=weights[0], missing="drop")
    many = jm.fit_many("exponential", x, weights=weights, missing="drop")
    np.testing.assert_array_equal(x, [[1, np.nan, 3], [-1, 2, 3]])
    assert (weights == 1).all()
    x[:] = 5
    assert one.params == many[0].params == {"rate": 0.5}
    assert "negative value" in many[1].message
