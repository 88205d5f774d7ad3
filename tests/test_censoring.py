"""Censored, binned and truncated data, against formulas, scipy and mpmath."""

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from test_own_families import LogSeries

import jaxmle as jm
from jaxmle.engine.compiled import Effort

INF, NAN = np.inf, np.nan
RNG = np.random.default_rng(0)
ENTRY = RNG.uniform(0, 1, (3, 20))
TIMES = ENTRY + RNG.exponential(2, (3, 20))
FAILED, WEIGHTS = RNG.random((3, 20)) < 0.6, RNG.integers(1, 4, (3, 20))
# An exponential's estimate is the failures over the time at risk.
FAILURES = (WEIGHTS * FAILED).sum(1)
RATES = FAILURES / (WEIGHTS * (TIMES - ENTRY)).sum(1)


def with_late_entry(fit, times, failed, weights, entry, **options):
    data = jm.Censored.right(times, failed)
    return fit("exponential", data, weights=weights, truncate=(entry, None), **options)


def test_censoring_truncation_and_weights_together():
    fit = with_late_entry(jm.fit, TIMES[0], FAILED[0], WEIGHTS[0], ENTRY[0])
    assert fit.params["rate"] == pytest.approx(RATES[0])
    assert fit.se["rate"] == pytest.approx(RATES[0] / FAILURES[0] ** 0.5)
    assert fit.loglik == pytest.approx(FAILURES[0] * (np.log(RATES[0]) - 1))
    assert fit.n_obs == WEIGHTS[0].sum()


def test_columns_as_users_hold_them():
    frame = pd.DataFrame({"t": TIMES[0], "f": FAILED[0], "w": WEIGHTS[0], "e": ENTRY[0]})
    frame = pd.concat([frame, frame.iloc[:2]], ignore_index=True).convert_dtypes()
    frame.loc[20, "t"] = frame.loc[21, "f"] = pd.NA
    columns = [frame[["t"]], frame.f, frame.w, frame.e]
    assert with_late_entry(jm.fit, *columns, missing="drop").params["rate"] == pytest.approx(
        RATES[0]
    )
    with pytest.raises(jm.DataError, match="2 missing values .* position 20"):
        with_late_entry(jm.fit, *columns)


@pytest.mark.parametrize("how", ["stacked", "list", "vmap"])
def test_a_batch_gives_each_dataset_its_own_verdict(how, x64):
    times, failed, weights, entry = (np.vstack([a, a[:2]]) for a in (TIMES, FAILED, WEIGHTS, ENTRY))
    failed[3], failed[4, 7], entry[4, 7] = False, True, 99
    if how == "stacked":
        fits = with_late_entry(jm.fit_many, times, failed, weights, entry)
    elif how == "vmap":
        mapped = jax.vmap(lambda *columns: with_late_entry(jm.fit, *columns))
        fits = jax.jit(mapped, compiler_options=Effort.QUICK.options)(times, failed, weights, entry)
    else:
        rows = [[*column[:4], column[4, :9]] for column in (times, failed, weights, entry)]
        datasets = list(map(jm.Censored.right, *rows[:2]))
        fits = jm.fit_many("exponential", datasets, weights=rows[2], truncate=(rows[3], None))
    assert_allclose(fits.params["rate"], [*RATES, NAN, NAN])
    assert_array_equal(fits.status[3:], [jm.Status.NO_MAXIMUM, jm.Status.INVALID_DATA])
    assert "right-censored" in fits[3].message
    assert "unobservable value in the data, at position 7" in fits[4].message


def test_bins_of_equal_width_make_an_exponential_geometric():
    counts = np.array([[50, 20, 9, 4], [5, 0, 7, 30]])
    fits = jm.fit_many("exponential", jm.Binned([0, 2, 4, 6, INF], counts))
    survived, ended = counts @ np.arange(4), counts[:, :3].sum(1)
    assert_allclose(fits.params["rate"], np.log1p(ended / survived) / 2)
    assert_array_equal(fits.n_obs, counts.sum(1))


def test_a_censored_row_counts_only_inside_its_window():
    def fit(lower, upper):
        return jm.fit("exponential", jm.Censored(lower, upper), truncate=(1, 9)).params["rate"]

    assert fit([-INF, 2, 2.5, 3], [1.5, 2, 2.5, INF]) == fit([1, 2, 2.5, 3], [1.5, 2, 2.5, 9])


def test_exact_rows_keep_the_closed_form():
    fit = jm.fit("exponential", jm.Censored.right([1, 3], [True, True]), truncate=(None, None))
    assert (fit.params["rate"], fit.steps) == (0.5, 0)


def test_a_fixed_value_for_each_row():
    scale, x = np.array([1, 2, 0.5, 3, 1]), np.array([0.3, -1, 2, 1, 0.5])
    seen = np.array([1, 0, 1, 0, 1]) > 0
    fit = jm.fit("normal", jm.Censored.left(x, seen), fixed={"scale": scale})

    def loss(loc):
        peer = stats.norm(loc, scale)
        return -np.where(seen, peer.logpdf(x), peer.logcdf(x)).sum()

    assert fit.params["loc"] == pytest.approx(optimize.minimize_scalar(loss).x, abs=1e-6)


def test_zero_truncated_counts():
    fit = jm.fit("poisson", [1, 2, 3, 5], weights=[30, 12, 4, 1], truncate=(0, None))
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - 71 / 47, 0.1, 5, xtol=1e-14)
    assert fit.params["rate"] == pytest.approx(rate)


def test_a_large_dataset_is_scouted_and_then_finished_on_every_row():
    life, end = np.random.default_rng(1).exponential([[2], [3]], (2, 20_000))
    fit = jm.fit("exponential", jm.Censored.right(np.minimum(life, end), life <= end))
    rate = (life <= end).sum() / np.minimum(life, end).sum()
    assert fit.params["rate"] == pytest.approx(rate, rel=1e-9)


def test_repeated_rows_are_merged(compilations):
    few = jm.fit("exponential", jm.Censored.right([1, 2, 3], [1, 0, 1]))
    compilations.clear()
    many = jm.fit("exponential", jm.Censored.right([1, 2, 3] * 50_000, [1, 0, 1] * 50_000))
    assert many.params == pytest.approx(few.params)
    assert not compilations


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(56, 57), (-57, -56), (1, 1 + 1e-13), (40, 40 + 1e-9), (0.3, 0.301), (-1e-5, 1e5), (1e4, INF)],
)
def test_an_intervals_probability_and_its_derivatives(lower, upper, x64):
    def ours(loc):
        ends = np.array([[lower], [upper]], float)
        return jm.families.normal.log_between({"loc": loc, "scale": 1.0}, *ends)[0]

    def exact(loc):
        ends = (loc - upper, loc - lower) if lower > 0 else (lower - loc, upper - loc)
        return mp.log(mp.ncdf(ends[1]) - mp.ncdf(ends[0]))

    def orders(loc):
        return [f(loc) for f in (ours, jax.grad(ours), jax.grad(jax.grad(ours)))]

    found = jax.jit(orders, compiler_options=Effort.QUICK.options)(0.0)
    with mp.workdps(60):
        assert_allclose(found, np.array(list(mp.diffs(exact, mp.mpf(0), 2)), float), rtol=1e-9)


def test_bins_across_ten_orders_of_magnitude():
    edges = np.r_[0, 10.0 ** np.arange(-5, 6), INF]
    fit = jm.fit("lognormal", jm.Binned(edges, 1e6 * np.diff(stats.lognorm.cdf(edges, 5, 0, 3))))
    assert fit.params == pytest.approx({"mu": np.log(3), "sigma": 5})


@pytest.mark.parametrize("survivors", [[0, 2.5, 6], [0, 0, 0]])
def test_a_weibull_whose_survivors_include_time_zero(survivors):
    x = np.array([1, 2, 4, *survivors])
    fit = jm.fit("weibull", jm.Censored.right(x, [1, 1, 1, 0, 0, 0]))
    logs = np.log(x[x > 0])

    def score(shape):
        return np.average(logs, weights=np.exp(shape * logs)) - 1 / shape - logs[:3].mean()

    shape = optimize.brentq(score, 0.1, 10, xtol=1e-14)
    scale = (np.sum(x**shape) / 3) ** (1 / shape)
    assert fit.params == pytest.approx({"shape": shape, "scale": scale})


def test_a_censored_uniform():
    # The density gives (high - low)^-6, and the survivors (high - 5)^3.
    fit = jm.fit("uniform", jm.Censored.right([1, 2, 4, 5, 5, 5], [1, 1, 1, 0, 0, 0]))
    assert fit.params == pytest.approx({"low": 1, "high": 9})
    assert fit.status == jm.Status.CONVERGED
    # Survivors that the other values pass leave the upper end on the largest.
    fit = jm.fit("uniform", jm.Censored.right([1, 2, 4, 9, 1.5, 3], [1, 1, 1, 1, 0, 0]))
    assert fit.params == {"low": 1, "high": 9}


def test_a_pareto_with_survivors_and_late_entry():
    x, seen, low = np.array([2, 3, 5, 8, 8.0]), np.array([1, 1, 1, 0, 0]), [1.999, 1, 4, 1, 1]
    fit = jm.fit("pareto", jm.Censored.right(x, seen), truncate=(low, None))
    assert fit.params["scale"] == 2
    assert fit.params["shape"] == pytest.approx(3 / np.log(x / np.maximum(low, 2)).sum())


def test_a_censored_laplace_keeps_its_median():
    x = np.array([-3, -1, 0.5, 1, 2, 4, 4])
    fit = jm.fit("laplace", jm.Censored.right(x, x < 4))
    assert fit.params["loc"] == 1
    assert fit.params["scale"] == pytest.approx(np.abs(x - 1).sum() / 5)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (jm.Censored.right([1, 2, 3], False), "Every value is right-censored"),
        (jm.Censored.left([1, 2, 3], False), "Every value is left-censored"),
        (jm.Censored.right([1, 2, 3], [0, 0, 1]), "only exact value is 3"),
        (jm.Censored([1, 2, 0.5], [4, 3, 2.5]), "Every interval holds"),
        (jm.Binned([0, 1, 2, 3, 4], [0, 8, 5, 0]), "Every interval holds or touches 2"),
    ],
)
def test_censoring_that_leaves_no_maximum(data, reason):
    with pytest.raises(jm.FitError, match=f"NO_MAXIMUM: .*{reason}"):
        jm.fit("lognormal", data)


def test_a_tail_that_is_heavier_than_any_truncated_normals():
    x = stats.lomax.ppf((np.arange(30) + 0.5) / 30, 3)
    with pytest.raises(jm.FitError, match="NO_MAXIMUM: .* Within its window"):
        jm.fit("normal", x, truncate=(0, None))


def test_a_window_far_out_in_the_tail_may_hold_an_ordinary_maximum():
    fit = jm.fit("exponential", 1e6 + np.array([0.5, 1, 2.5, 4]), truncate=(1e6, None))
    assert (fit.params["rate"], fit.se["rate"]) == pytest.approx((0.5, 0.25))


def test_two_bins_cannot_place_two_parameters():
    with pytest.raises(jm.FitError, match="NOT_IDENTIFIED"):
        jm.fit("lognormal", jm.Binned([0, 2, INF], [30, 50]))


@pytest.mark.parametrize(
    ("family", "data", "truncate", "complaint"),
    [
        ("normal", lambda: jm.Censored([1, 5], [2, 3]), None, r"reversed .* 1: \(5.0, 3.0\)"),
        ("normal", lambda: jm.Censored([1, 5], [2, NAN]), None, "half-missing .* position 1"),
        ("normal", lambda: jm.Censored([1, INF], [2, INF]), None, "infinite .* position 1"),
        ("normal", lambda: jm.Censored([1, 2], [2, 3, 4]), None, "one shape"),
        ("normal", lambda: jm.Censored.right([1, 2], [1, 2]), None, "ambiguous .* position 1"),
        ("gamma", lambda: jm.Censored([1, -2], [2, 0]), None, "impossible .* position 1"),
        ("poisson", lambda: jm.Censored([1, 2.2], [2, 2.7]), None, "impossible .* position 1"),
        ("normal", lambda: jm.Binned([0, 2, 1], [3, 4]), None, "unsorted .* position 2"),
        ("normal", lambda: jm.Binned([3, 4], [0, 1, 2]), None, "one more edge"),
        ("normal", lambda: jm.Binned([0, 1, 2], [3, -4]), None, "negative .* position 1"),
        ("normal", lambda: jm.Binned([0, 1, 2], [0, 0]), None, "empty"),
        ("normal", lambda: [3, 1, 4], (2, None), "position 1: .* outside its window"),
        ("normal", lambda: jm.Censored([3, 0], [4, 2]), (2, 9), "position 1: .* outside its"),
        ("poisson", lambda: [3, 0], (0, None), "position 1: .* outside its window"),
        ("normal", lambda: [3, 4], ([0, 5], [9, 5]), "reversed .* position 1"),
        ("normal", lambda: [3, 4], ([0, 1, 2], None), "each of 2 rows"),
        ("von_mises", lambda: jm.Censored.right([1, 2], [1, 0]), None, "position 1: .* circle"),
        ("von_mises", lambda: [1, 2], (0, None), "circle"),
    ],
)
def test_bad_data_names_its_row(family, data, truncate, complaint):
    with pytest.raises(jm.DataError, match=complaint):
        jm.fit(family, data(), truncate=truncate)


def test_what_has_no_tails_says_so():
    data = jm.Censored.right([1, 2, 3], [1, 1, 0])
    with pytest.raises(NotImplementedError, match="needs a log_tails method"):
        jm.fit(LogSeries(), data)
    with pytest.raises(TypeError, match="needs a family"):
        jm.fit(jm.Model(lambda params, x: -(x**2), {"a": jm.real()}), data)


def test_the_callers_arrays_are_neither_changed_nor_kept():
    lower, upper, low = np.array([3.0, 1, 2]), np.array([INF, 1, 2]), np.array([0, 0.5, 1])
    fit = jm.fit("exponential", jm.Censored(lower, upper), truncate=(low, None))
    assert_array_equal([lower, upper, low], [[3, 1, 2], [INF, 1, 2], [0, 0.5, 1]])
    lower[:] = upper[:] = low[:] = NAN
    assert "3 observations, 1 censored" in jm.plot.fit(fit).axes[0].get_legend().texts[0].get_text()
