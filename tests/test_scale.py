"""What changes with size: blocks of rows, sampled starts, chunks under `vmap`, and threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from scipy import stats
from scipy.special import digamma

import jaxmle as jm
from jaxmle.families.standard import standard_mean


def test_importing_loads_nothing_slow_or_optional():
    code = "import sys, jaxmle; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unwanted = "matplotlib numpyro pandas polars tqdm scipy.special scipy.stats"
    assert "jaxmle" in loaded
    assert not set(unwanted.split()) & set(loaded)


@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_and_their_remainder_count_each_row_once(weighted, x64):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=150_001), rng.random(150_001) if weighted else None
    found = jax.jit(lambda rows: rows.means(lambda x: (x, x * x, 2.0)))(jm.Rows(x, weights))
    expected = [np.average(x, weights=weights), np.average(x * x, weights=weights), 2]
    np.testing.assert_allclose(found, expected, rtol=1e-11)


def test_derivatives_through_z_are_those_of_the_formula(x64):
    x, weights, point = [-1.0, 0.3, 2.5], [1.0, 2.0, 0.5], [0.2, 1.7, 3.0]

    def ours(p):
        rows = jm.Rows(jnp.array(x), jnp.array(weights))
        return standard_mean(lambda s, z: jnp.log(s["df"] + z * z), {"df": p[2]}, rows, p[0], p[1])

    def exact(loc, scale, df):
        return mpmath.fdot(weights, [mpmath.log(df + ((v - loc) / scale) ** 2) for v in x]) / 3.5

    for order in range(4):
        found = jax.jit(ours)(jnp.array(point))
        for index in np.ndindex(found.shape):
            expected = mpmath.diff(exact, point, [index.count(i) for i in range(3)])
            assert found[index] == pytest.approx(float(expected), rel=1e-11), order
        ours = jax.jacfwd(ours)


def test_a_sampled_start_leads_to_the_maximum_of_all_rows():
    x = np.random.default_rng(0).gumbel(3, 2, 140_001)
    fit = jm.fit("gumbel", x)
    np.testing.assert_allclose(list(fit.params.values()), stats.gumbel_r.fit(x), rtol=1e-8)
    assert fit.n_obs == len(x)
    # A sample would seldom hold any of the few values that make the scale positive.
    x[3:] = 5.0
    x[:3] = 5.0, 6.0, 9.0
    fit = jm.fit("gumbel", x)
    assert fit.loglik == pytest.approx(stats.gumbel_r.logpdf(x, **fit.params).sum(), rel=1e-9)
    tilt = np.exp((5 - x) / fit.params["scale"])
    assert fit.params["scale"] == pytest.approx(np.mean(x - 5) - np.average(x - 5, weights=tilt))
    assert jm.fit("gumbel", np.full(140_001, 5.0), throw=False).status == jm.Status.NO_MAXIMUM


def test_a_long_weibull_solves_its_score_equations():
    x = 3 * np.random.default_rng(0).weibull(1.7, 140_001)
    shape, scale = jm.fit("weibull", x).params.values()
    assert np.mean((x / scale) ** shape) == pytest.approx(1, rel=1e-9)
    tilted = np.average(np.log(x), weights=x**shape)
    assert tilted - np.log(x).mean() == pytest.approx(1 / shape, rel=1e-8)


def test_a_start_that_leads_nowhere_in_the_sample_does_not_hide_the_maximum():
    x = stats.genextreme.rvs(-0.8, size=140_001, random_state=0)
    fit = jm.fit("gev", x)

    def loglik(loc, scale, shape):
        return stats.genextreme.logpdf(x, -shape, loc, scale).sum()

    assert fit.loglik == pytest.approx(loglik(**fit.params), rel=1e-11)
    for name, value in fit.params.items():
        for way in (-0.01, 0.01):
            assert loglik(**fit.params | {name: value + way * fit.se[name]}) < fit.loglik


def test_vmap_reaches_the_last_dataset_of_an_uneven_chunk_and_nests(x64):
    x = np.random.default_rng(0).exponential(size=(2, 1031, 9))
    x[1, -1, 0] = -1

    def rate(x):
        return jm.fit("exponential", x, weights=np.arange(9.0) + 1).params["rate"]

    expected = 1 / np.average(x, -1, np.arange(9.0) + 1)
    expected[1, -1] = np.nan
    np.testing.assert_allclose(jax.jit(jax.vmap(rate))(x[1]), expected[1], rtol=1e-12)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.vmap(rate)))(x), expected, rtol=1e-12)


def test_calls_from_several_threads_do_not_mix():
    def rates(seed):
        x = np.random.default_rng(seed).exponential(size=(3000, 50))
        many, one = jm.fit_many("exponential", x), jm.fit("exponential", x[0])
        np.testing.assert_allclose(many.params["rate"], 1 / x.mean(1), rtol=1e-12)
        assert one.params["rate"] == pytest.approx(1 / x[0].mean(), rel=1e-12)
        return jax.enable_x64.value

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(rates, range(60))) == [False] * 60


def test_tallied_counts_solve_the_score_equations_of_every_row():
    x = np.random.default_rng(0).negative_binomial(3, 0.4, (40, 300)).astype(float)

    def assert_solves(fit, x):
        mean, size = fit.params.values()
        score = np.mean(digamma(x + size)) - digamma(size) - np.log1p(mean / size)
        assert mean == pytest.approx(x.mean(), rel=1e-8)
        assert abs(score) < 1e-8
        assert fit.loglik == pytest.approx(stats.nbinom.logpmf(x, size, size / (size + mean)).sum())
        assert fit.n_obs == x.size

    assert_solves(jm.fit("negative_binomial", x.ravel()), x)
    for fit, row in zip(jm.fit_many("negative_binomial", x), x, strict=True):
        assert_solves(fit, row)


@pytest.mark.parametrize(
    ("value", "word"), [(0.5, "fractional"), (-1, "negative"), (11, "excessive")]
)
def test_a_tally_hides_no_bad_count(value, word):
    x = np.random.default_rng(0).binomial(10, 0.3, (30, 300)).astype(float)
    options = {"fixed": {"trials": 10}, "optimizer": jm.newton()}
    assert jm.fit("binomial", x.ravel(), **options).params["p"] == pytest.approx(x.mean() / 10)
    x[2, 1] = value
    with pytest.raises(jm.DataError, match=f"{word} value in the data, at position 601"):
        jm.fit("binomial", x.ravel(), **options)
    assert list(np.flatnonzero(~jm.fit_many("binomial", x, **options).converged)) == [2]


@pytest.mark.parametrize(
    ("x", "word"), [([1, -2], "negative"), ([1, np.nan], "missing"), ([1e-320], "tiny")]
)
def test_bad_data_is_refused_without_compiling_and_alike_afterwards(x, word, compilations):
    optimizer = optax.chain(jm.newton())  # which no other test has compiled
    with pytest.raises(jm.DataError, match=word) as before:
        jm.fit("exponential", x, optimizer=optimizer)
    assert not compilations
    jm.fit("exponential", [1, 2], optimizer=optimizer)
    with pytest.raises(jm.DataError) as after:
        jm.fit("exponential", x, optimizer=optimizer)
    assert str(after.value) == str(before.value)


@pytest.mark.parametrize("length", [32, 100, 2**14])
def test_a_fit_keeps_its_own_copy_of_plain_values(length):
    x = np.random.default_rng(0).normal(size=length)
    scales = np.linspace(1, 2, length)
    fit = jm.fit("normal", x, fixed={"scale": scales})
    expected = np.sqrt(np.sum((x - fit.params["loc"]) ** 2 / scales**4)) / np.sum(scales**-2)
    x[:], scales[:] = 0, 5
    assert fit.sandwich().se["loc"] == pytest.approx(expected, rel=1e-9)
