"""Data in from pandas and polars, and results out to frames, JSON and scipy."""

import datetime
import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import CATALOGUE
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm

VALUES = [3, None, 5, 10]
FRAME = pd.DataFrame(
    {"site": list("bbaab"), "year": [1, 1, 2, 2, 1], "x": [1, 2, 4, 8, 6], "w": [1, 1, 3, 1, 2]},
    index=[9, 7, 5, 3, 1],
)
SLOPE = jm.Model(lambda p, d: norm.logpdf(d["y"], p["slope"] * d["x"]), {"slope": jm.real()})
MEAN = jm.Model(lambda p, x: norm.logpdf(x, p["loc"]), {"loc": jm.real()})


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series(VALUES, dtype=kind) for kind in ("Int64", "Float32", object, "category")),
        *(pl.Series(VALUES, dtype=kind) for kind in (pl.UInt8, pl.Float32, pl.Decimal(5, 1))),
        pd.DataFrame({"x": VALUES}).convert_dtypes(),
        pl.DataFrame({"x": VALUES}),
        np.ma.masked_equal([3, -99, 5, 10], -99),
    ],
)
def test_a_column_with_a_gap(column):
    assert jm.fit("poisson", column, missing="drop").params["rate"] == 6
    assert jm.fit(MEAN, column, missing="drop").params["loc"] == pytest.approx(6)
    with pytest.raises(jm.DataError, match="1 missing value"):
        jm.fit("poisson", column)


DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 3)]


@pytest.mark.parametrize(
    "column",
    [
        DAYS,
        pl.Series(DAYS),
        pl.Series(DAYS).diff(),
        pd.to_datetime(DAYS).tz_localize("UTC").to_series(),
        pd.to_datetime(DAYS).to_period("D"),
        [DAYS[1] - DAYS[0]],
    ],
)
def test_dates_say_how_to_convert_them(column):
    with pytest.raises(jm.DataError, match="dates or durations.*timedelta64"):
        jm.fit("normal", column)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_model_takes_the_columns_that_it_reads(library):
    columns = {"x": [1, 2, 3], "y": [2, 5, None], "id": list("abc"), "spare": [None, 1.0, 2.0]}
    frame = library.DataFrame(columns)
    fit = jm.fit(SLOPE, frame, missing="drop")
    assert (fit.params["slope"], fit.n_obs) == pytest.approx((2.4, 2))
    assert fit.logpdf(frame)[0] == pytest.approx(stats.norm.logpdf(0.4))
    with pytest.raises(jm.DataError, match=r"text values in the data\['y'\].*to_numeric"):
        jm.fit(SLOPE, library.DataFrame(columns | {"y": list("abc")}))
    with pytest.raises(ValueError, match="Unknown column: 'y'. Did you mean 'yy'"):
        jm.fit(SLOPE, library.DataFrame({"x": [1], "yy": [2]}))


@pytest.mark.parametrize("make", [lambda c: pd.DataFrame(c).convert_dtypes(), pl.DataFrame])
def test_an_index_and_a_mask_with_gaps_keep_their_types(make):
    model = jm.Model(
        lambda p, d: norm.logpdf(d["y"] * ~d["off"], p["level"][d["group"]]), {"level": jm.real(2)}
    )
    frame = make(
        {
            "group": [0, 1, None, 1, 0],
            "off": [False, True, False, False, None],
            "y": [1, 2, 3, 4, 5],
        }
    )
    assert_allclose(jm.fit(model, frame, missing="drop").params["level"], [1, 2])
    with pytest.raises(jm.DataError, match=r"missing value in the data\['group'\]"):
        jm.fit(model, frame)


def test_rows_in_doubt_are_refused():
    with pytest.raises(jm.DataError, match="same index in different orders"):
        jm.fit("poisson", FRAME.x.sort_values(), weights=FRAME.w)
    units = pd.DataFrame({"id": [2, 0, 1], "x": [1, 5, 9], "n": [10, 20, 30]})
    with pytest.raises(jm.DataError, match="holds both"):
        jm.fit_many("binomial", units.groupby("id").x, fixed={"trials": units.n})
    with pytest.raises(jm.DataError, match="for all rows together"):
        jm.fit_many("poisson", FRAME.groupby("site").x, weights=FRAME.w.to_numpy())
    with pytest.raises(jm.DataError, match="fitted to one column"):
        jm.fit_many("poisson", FRAME.groupby("site"))


def test_a_frame_for_a_function_of_a_matrix_or_under_jit():
    frame = pd.DataFrame({"x": [1, 2], "y": [2, 5]})
    of_matrix = jm.Model(lambda p, d: norm.logpdf(d[:, 1], p["slope"] * d[:, 0]), SLOPE.params)
    for model in (of_matrix, jm.Model(jax.jit(SLOPE.log_prob), SLOPE.params)):
        assert jm.fit(model, frame).params["slope"] == pytest.approx(2.4)
    stacked = jm.fit_many(model, {"x": np.array([1.0, 2.0]), "y": [[2, 4], [2, 4]]})
    assert stacked.labels is None
    assert_allclose(stacked.params["slope"], [3, 1.5])


@pytest.mark.parametrize("model", ["normal", MEAN])
def test_named_datasets_keep_their_labels(model):
    groups = FRAME.groupby("site")["x"]
    for datasets in ({"a": [4, 8], "b": [1, 2, 6]}, groups, dict(iter(groups))):
        fits = jm.fit_many(model, datasets)
        assert fits.labels == ("a", "b")
        assert_allclose(fits.params["loc"], [6, 3])
        assert fits["b"].params["loc"] == pytest.approx(3)
        assert fits[::-1].labels == fits[["b", "a"]].labels == ("b", "a")
        assert "a" in fits
        assert fits.to_frame().loc["b", "n_obs"] == 3
    with pytest.raises(ValueError, match="Unknown dataset"):
        fits["c"]


def test_groups_of_a_frame_and_whole_labels():
    frame = FRAME.assign(y=FRAME.x * FRAME.year)
    for groups in (frame.groupby("year"), pl.DataFrame(frame.to_dict("list")).group_by("year")):
        slopes = {k: fit.params["slope"] for k, fit in jm.fit_many(SLOPE, groups).by_label.items()}
        assert slopes == pytest.approx({1: 1, 2: 2})


def test_options_follow_the_labels():
    groups = FRAME.groupby("site")
    for weights in (
        groups["w"],
        FRAME[::-1].groupby("site").w,
        FRAME["w"][::-1],
        {"b": [1, 1, 2], "a": [3, 1]},
    ):
        assert_allclose(
            jm.fit_many("poisson", groups["x"], weights=weights).params["rate"], [5, 3.75]
        )
    for trials in (pd.Series({"b": 10, "a": 20}), {"b": 10, "a": 20}):
        fits = jm.fit_many("binomial", {"a": [4, 8], "b": [1, 2]}, fixed={"trials": trials})
        assert_allclose(fits.params["p"], [0.3, 0.15])
    with pytest.raises(jm.DataError, match="no value of weights for the dataset 'b'"):
        jm.fit_many("poisson", groups["x"], weights={"a": [1, 1]})


def test_to_frame():
    frame = jm.fit("binomial", [3, 5], fixed={"trials": 10}).to_frame()
    assert list(frame.index) == ["p", "trials"]
    assert_allclose(frame[["estimate", "se"]], [[0.4, 0.012**0.5], [10, np.nan]])
    frame = jm.fit_many("poisson", [[1, 3], [-1, 1]]).to_frame()
    assert_allclose(frame[["rate", "rate_se"]], [[2, 1], [np.nan, np.nan]])
    assert list(frame["status"]) == ["CONVERGED", "INVALID_DATA"]


def test_to_dict_is_valid_json():
    def through_json(fit):
        return json.loads(json.dumps(fit.to_dict(), allow_nan=False))

    found = through_json(jm.fit("negative_binomial", [2, 3, 2, 3]))
    assert (found["params"]["size"], found["se"]["size"]) == ("Infinity", None)
    assert (found["status"], found["converged"], found["n_obs"]) == ("BOUNDARY", True, 4)
    assert found["limit"] == {"model": "poisson", "params": {"rate": pytest.approx(2.5)}}
    found = through_json(jm.fit_many("poisson", {DAYS[0]: [1, 3], np.int64(7): [-1]}))
    assert (found["labels"], found["params"]) == (["2020-01-01", 7], {"rate": [2, None]})


@pytest.mark.parametrize("name", CATALOGUE)
def test_to_scipy(name):
    params = CATALOGUE[name].draw_params(np.random.default_rng(0))
    found = jm.Fit.at(jm.families.get(name), jax.tree.map(np.asarray, params)).to_scipy()
    expected = CATALOGUE[name].scipy(params)
    assert found.dist.name == expected.dist.name
    assert_allclose(found.ppf([0.1, 0.8]), expected.ppf([0.1, 0.8]))


def test_to_scipy_in_a_limit_and_where_scipy_has_no_equivalent():
    assert jm.fit("negative_binomial", [2, 3, 2, 3]).to_scipy().var() == pytest.approx(2.5)
    x = [0, 0, 0, 0, 3, 4, 6]
    inflated = jm.fit(jm.zero_inflated("poisson"), x).to_scipy()
    assert (inflated.pmf(0), inflated.mean()) == pytest.approx((4 / 7, np.mean(x)))
    mixed = jm.fit(jm.mixture("normal", 2), [0, 1, 2, 50, 52, 54]).to_scipy()
    assert (mixed.cdf(1), mixed.ppf(0.75)) == pytest.approx((0.25, 52))
    coin = jm.fit("binomial", [1, 4], fixed={"trials": [2, 8]})
    assert coin.to_scipy(trials=6).mean() == 3
    with pytest.raises(TypeError, match="no cdf"):
        jm.fit(MEAN, x).to_scipy()


def test_no_optional_library_is_imported():
    code = "import sys, jaxmle; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "numpyro", "pandas", "polars", "scipy.stats"} & set(loaded)
