"""fit_many, and fit under the caller's jit and vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmle as jm

DATASETS = np.random.default_rng(0).weibull(1.7, (12, 20))


def test_a_batch_equals_its_single_fits():
    ragged = [x[: 5 + i] for i, x in enumerate(DATASETS)] + [DATASETS.ravel()[:100], DATASETS[0]]
    for datasets in (DATASETS, ragged):
        for x, picked in zip(datasets, jm.fit_many("weibull", datasets), strict=True):
            alone = jm.fit("weibull", x)
            assert picked.params == pytest.approx(alone.params, rel=1e-12)
            assert picked.se == pytest.approx(alone.se, rel=1e-12)
            assert (picked.status, picked.n_obs) == (jm.Status.CONVERGED, len(x))


@pytest.mark.parametrize("count", [1500, 2049, 20_001])
def test_batches_that_span_chunks_and_threads(count):
    x = np.random.default_rng(count).exponential(size=(count, 100))
    assert_allclose(jm.fit_many("exponential", x).params["rate"], 1 / x.mean(1), rtol=1e-14)


def test_bad_datasets_neither_change_nor_slow_the_others():
    spoiled = DATASETS.copy()
    spoiled[1, 3], spoiled[4, 0], spoiled[7], spoiled[9, 2] = np.nan, -1, 2.0, np.inf
    clean, fits = jm.fit_many("weibull", DATASETS), jm.fit_many("weibull", spoiled)
    bad = np.isin(range(12), [1, 4, 7, 9])
    assert [str(fit.status) for fit in fits[bad]] == [
        *["INVALID_DATA"] * 2,
        "NO_MAXIMUM",
        "INVALID_DATA",
    ]
    assert np.isnan([fits.params["shape"][bad], fits.se["scale"][bad], fits.loglik[bad]]).all()
    assert_array_equal(fits.params["shape"][~bad], clean.params["shape"][~bad])
    assert not fits.steps[bad].any()
    assert "1 negative value in the data, at position 0" in fits[4].message


def test_unreadable_datasets_get_a_status():
    fits = jm.fit_many("exponential", [[1, 3], [], ["a", 2], [5]])
    assert_array_equal(fits.params["rate"], [0.5, np.nan, np.nan, 0.2])
    assert "empty" in fits[1].message
    assert "text value" in fits[2].message


def test_options_are_shared_or_per_dataset():
    x, trials = np.array([[1, 2, 3], [4, 0, 2]]), np.array([[4, 5, 6], [7, 8, 9]])
    for given, full in [(9, 9), (trials, trials), (trials[1], trials[1]), ([5, 8], [[5], [8]])]:
        fits = jm.fit_many("binomial", x, fixed={"trials": given})
        assert_allclose(fits.params["p"], x.sum(1) / (0 * x + full).sum(1))
    fits = jm.fit_many("poisson", x, weights=[1, 0, 3])
    assert_allclose(fits.params["rate"], np.average(x, 1, [1, 0, 3]))


def test_nan_padding_can_be_dropped():
    fits = jm.fit_many("poisson", np.array([[1, 2, np.nan], [np.nan] * 3]), missing="drop")
    assert_array_equal(fits.params["rate"], [1.5, np.nan])
    assert fits.n_obs[0] == 2


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        (np.ones((3, 3)), {"fixed": {"scale": [1, 2, 3]}}, "each dataset or one for each obs"),
        (pd.DataFrame(DATASETS), {}, "each row or in each column"),
        (DATASETS[0], {}, "For one dataset, use fit"),
        ([], {}, "no datasets"),
        (DATASETS, {"weights": np.ones((5, 20))}, "12 datasets, but 5 rows"),
    ],
)
def test_ambiguous_batches_are_refused(datasets, options, message):
    with pytest.raises(jm.DataError, match=message):
        jm.fit_many("normal", datasets, **options)


def test_jit_of_nested_vmap(x64):
    x = jnp.asarray(DATASETS).at[5, 0].set(-1).reshape(3, 4, 20)
    fits = jax.jit(jax.vmap(jax.vmap(lambda x: jm.fit("weibull", x))))(x)
    expected = jm.fit_many("weibull", np.reshape(x, (12, 20)))
    assert fits.shape == (3, 4)
    assert fits[1][1].status == jm.Status.INVALID_DATA
    assert_allclose(fits.params["shape"].ravel(), expected.params["shape"], rtol=1e-9)
    assert_allclose(fits.se["scale"].ravel(), expected.se["scale"], rtol=1e-9)


def test_vmap_over_learning_rates(x64):
    def rates(step):
        fits = jm.fit_many("exponential", DATASETS, optimizer=optax.sgd(step))
        return fits.params["rate"], fits.steps

    estimates, steps = jax.vmap(rates)(jnp.array([0.05, 0.5]))
    assert_allclose(estimates, [1 / DATASETS.mean(1)] * 2, rtol=1e-6)
    assert (steps[0] > steps[1]).all()


def test_precision_without_global_settings():
    fit = jm.fit("normal", 1e9 + np.array([0.25, 0.75]))
    assert fit.params == {"loc": 1e9 + 0.5, "scale": 0.25}
    assert isinstance(fit.params["loc"], np.float64)
    assert jnp.zeros(1).dtype == np.float32
    with pytest.raises(RuntimeError, match='jax.config.update."jax_enable_x64", True'):
        jax.vmap(lambda x: jm.fit("normal", x))(DATASETS)


def test_200_lengths_compile_at_most_10_times(compilations):
    rng = np.random.default_rng(1)
    optimizer = optax.chain(jm.newton())  # which no other test has compiled
    for n in [10, 5000, *rng.choice(range(11, 200), 99), *rng.choice(range(200, 5000), 99)]:
        assert jm.fit("gamma", rng.gamma(2, size=n), optimizer=optimizer).se["shape"] > 0
    assert 0 < len(compilations) <= 10


def test_a_batch_of_many_lengths_shares_compilations(compilations):
    rng, optimizer = np.random.default_rng(1), optax.chain(jm.newton())
    datasets = [rng.exponential(size=n) for n in (600, 1500, 2000)]
    jm.fit_many("exponential", datasets[::2], optimizer=optimizer)
    assert len(compilations) == 1
    compilations.clear()
    fits = jm.fit_many("exponential", datasets[:2], optimizer=optimizer)
    assert not compilations
    np.testing.assert_allclose(fits.params["rate"], [1 / x.mean() for x in datasets[:2]], 1e-7)


def test_equal_optimisers_share_a_compilation_and_unequal_ones_do_not(compilations):
    steps = [jm.fit("poisson", [1, 4], optimizer=optax.sgd(r)).steps for r in (0.31, 0.31, 0.07)]
    assert steps[0] == steps[1] < steps[2]
    assert len(compilations) == 2
