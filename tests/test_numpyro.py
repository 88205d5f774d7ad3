"""NumPyro programs and distribution classes."""

import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.distributions import constraints
from scipy import stats

import jaxmle as jm

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
Y = RNG.normal(1 + 2 * X, 0.5)


@pytest.fixture(autouse=True)
def _rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


def line(x, y=None):
    intercept = numpyro.sample("intercept", dist.Normal(50, 0.01))  # a prior that must not count
    slope = numpyro.param("slope", 0.0)
    scale = numpyro.sample("scale", dist.HalfCauchy(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("obs", dist.Normal(intercept + slope * x, scale), obs=y)


LINE = jm.from_numpyro(line)


def test_no_prior_and_no_jacobian():
    fit, theirs = jm.fit(LINE, {"x": X, "y": Y}), stats.linregress(X, Y)
    scale = np.std(Y - theirs.slope * X)
    expected = {"intercept": theirs.intercept, "slope": theirs.slope, "scale": scale}
    assert fit.params == pytest.approx(expected)
    assert fit.se["scale"] == pytest.approx(scale / 80**0.5)
    assert (fit.loglik, fit.n_obs) == pytest.approx((-20 * np.log(2 * np.pi * np.e * scale**2), 40))
    frame = pd.DataFrame({"x": X, "y": Y, "note": "text"})
    assert jm.fit(jm.from_numpyro(line), frame).params == fit.params
    assert pickle.loads(pickle.dumps(fit)).logpdf(frame).sum() == pytest.approx(fit.loglik)


def test_batches_and_transformations():
    slope = stats.linregress(X, Y).slope
    stacked = {"x": np.stack([X, X]), "y": np.stack([Y, 2 * Y])}
    named = {"a": {"x": X, "y": Y}, "b": {"x": X, "y": 2 * Y}}
    for datasets in (stacked, named):
        assert_allclose(jm.fit_many(LINE, datasets).params["slope"], [slope, 2 * slope])
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda y: jm.fit(LINE, {"x": X, "y": y}).params["slope"]))(Y)
    assert_allclose(slopes, (X - X.mean()) / (40 * X.var()), rtol=1e-6)


def test_masks_hide_gaps_and_scales_weigh():
    def program(y, seen, weights, size):
        loc = numpyro.param("loc", 0.0)
        with numpyro.plate("rows", size), handlers.mask(mask=seen), handlers.scale(scale=weights):
            numpyro.sample("y", dist.Normal(loc), obs=y)

    seen, weights = X > 0, np.exp(X)
    data = {"y": np.where(seen, Y, np.nan), "seen": seen, "weights": weights, "size": 40}
    fit = jm.fit(jm.from_numpyro(program), data)
    assert fit.params["loc"] == pytest.approx(np.average(Y[seen], weights=weights[seen]))
    assert fit.se["loc"] == pytest.approx(weights[seen].sum() ** -0.5)
    assert fit.n_obs == seen.sum()
    with pytest.raises(jm.DataError, match=r"missing values in the data\['y'\]"):
        jm.fit(jm.from_numpyro(program), data | {"seen": X > -1})
    fits = jm.fit_many(jm.from_numpyro(program), [data, data | {"size": 39}])
    assert "size must be the same" in fits[1].message


def test_minibatches_keep_a_mask():
    def program(y, seen):
        numpyro.sample("y", dist.Normal(numpyro.param("loc", 0.0)).mask(seen), obs=y)

    fit = jm.fit(jm.from_numpyro(program), {"y": Y, "seen": X > 0}, batch_size=8, max_steps=50)
    assert (fit.params["loc"], fit.n_obs) == pytest.approx((Y[X > 0].mean(), np.sum(X > 0)))


def test_a_mapped_file_is_not_read_to_find_the_parameters(tmp_path):
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=2_000_000)
    tracemalloc.start()
    params = LINE.for_data({"x": x, "y": x}).params
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(params) == ["intercept", "slope", "scale"]
    assert peak < x.nbytes


def test_a_factor_counts():
    def program(y):
        loc = numpyro.param("loc", 0.0)
        numpyro.sample("y", dist.Normal(loc), obs=y)
        numpyro.factor("ridge", -5 * loc**2)

    fit = jm.fit(jm.from_numpyro(program), {"y": Y})
    assert fit.params["loc"] == pytest.approx(Y.sum() / 50)
    with pytest.raises(TypeError, match="factor 'ridge' has no distribution"):
        fit.sample(40)


def test_supports_become_constraints():
    def program(points, kinds):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        with numpyro.plate("axes", points.shape[1]):
            scales = numpyro.sample("scales", dist.Uniform(0, 100))
        factor = numpyro.sample("factor", dist.LKJCholesky(points.shape[1]))
        law = dist.MultivariateNormal(scale_tril=scales[:, None] * factor)
        numpyro.sample("points", law, obs=points)
        numpyro.sample("kinds", dist.Categorical(shares), obs=kinds)

    points, kinds = np.c_[X, Y], np.repeat([0, 1, 2], [4, 12, 24])
    fit = jm.fit(jm.from_numpyro(program), {"points": points, "kinds": kinds})
    root = fit.params["scales"][:, None] * fit.params["factor"]
    assert_allclose(root @ root.T, points.T @ points / 40, rtol=1e-6)
    assert_allclose(fit.params["shares"], [0.1, 0.3, 0.6], rtol=1e-6)
    assert fit.se["factor"][1, 0] == pytest.approx(fit.params["factor"][1, 1] ** 2 / 40**0.5)
    assert fit.aic == pytest.approx(10 - 2 * fit.loglik)
    with pytest.raises(
        jm.DataError, match="impossible .* site 'kinds', the first at position 16: 3"
    ):
        jm.fit(jm.from_numpyro(program), {"points": points, "kinds": kinds + 1})


def random_effect(y):
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(numpyro.sample("effect", dist.Normal(0, spread))), obs=y)


def hidden_class(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("kind", dist.Bernoulli(0.5))), obs=y)


def subsampled(y):
    loc = numpyro.param("loc", 0.0)
    with numpyro.plate("rows", len(y), subsample_size=5) as rows:
        numpyro.sample("y", dist.Normal(loc), obs=y[rows])


def moving_end(y):
    end = numpyro.param("end", 99.0, constraint=constraints.greater_than(y.max()))
    numpyro.sample("y", dist.Uniform(-99, end), obs=y)


def broadcast(y):
    numpyro.sample("y", dist.Normal(numpyro.param("slope", 0.0) * X[:, None]), obs=y)


@pytest.mark.parametrize(
    ("program", "why"),
    [
        (random_effect, "'effect' is unobserved, and .* depends on spread"),
        (hidden_class, "'kind' is unobserved and discrete"),
        (subsampled, "'rows' subsamples"),
        (moving_end, "support of 'end' depends on the data"),
        (broadcast, "each would count many times"),
    ],
)
def test_refusals(program, why):
    with pytest.raises(ValueError, match=why):
        jm.fit(jm.from_numpyro(program), {"y": Y})


def test_a_forgotten_outcome_is_not_maximised_over():
    with pytest.raises(ValueError, match="'obs' is unobserved.* pass its data"):
        jm.fit(LINE, {"x": X})


def test_a_study_and_a_bootstrap_draw_from_the_program():
    truth, error = {"intercept": 1, "slope": 2, "scale": 0.5}, 0.5 / (40 * X.var()) ** 0.5
    study = jm.simulate(LINE, truth, 40, 2000, data={"x": X}, method=None)
    assert study.sd["slope"].value == pytest.approx(error, rel=0.06)
    assert study.cramer_rao["slope"] == pytest.approx(error, rel=0.01)
    fit = jm.fit(LINE, {"x": X, "y": Y})
    assert fit.bootstrap(2000, parametric=True).se == pytest.approx(fit.se, rel=0.06)
    assert_allclose(fit.sample(40, seed=0)["x"], X)
    with pytest.raises(ValueError, match="n must be 40"):
        fit.sample(10)
    with pytest.raises(TypeError, match=r"Pass it in data=\{'x'"):
        jm.simulate(LINE, truth, 40)


def test_a_study_of_several_sizes_needs_no_data():
    def counts(x):
        rate = numpyro.param("rate", 1.0, constraint=constraints.positive)
        numpyro.sample("x", dist.Poisson(rate), obs=x)

    study = jm.simulate(jm.from_numpyro(counts), {"rate": 4}, [4, 100], 2000, method=None)
    assert_allclose(study.sd["rate"].value, [1, 0.2], rtol=0.06)


def test_an_outcome_that_feeds_its_own_distribution_is_not_drawn():
    def lagged(y):
        numpyro.sample("y", dist.Normal(numpyro.param("phi", 0.0) * jnp.roll(y, 1)), obs=y)

    with pytest.raises(TypeError, match="yet to be drawn"):
        jm.simulate(jm.from_numpyro(lagged), {"phi": 0.5}, 40)


def test_distribution_classes():
    x = 1e4 * np.exp(X)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    fit = jm.fit(dist.Gamma, x)
    assert fit.params == pytest.approx({"concentration": shape, "rate": 1 / scale})
    assert fit.sample(10_000, seed=0).mean() == pytest.approx(x.mean(), rel=0.05)
    assert pickle.loads(pickle.dumps(fit)).params == fit.params
    with pytest.raises(jm.DataError, match="impossible value.* support of Gamma"):
        jm.fit(dist.Gamma, X)
    coin = jm.fit(dist.Binomial, [3, 9], fixed={"total_count": [10, 20]})
    assert coin.params["probs"] == pytest.approx(0.4)
    fit = jm.fit(jm.from_numpyro(dist.MultivariateNormal), np.c_[X, Y])
    assert_allclose(fit.params["covariance_matrix"], np.cov(X, Y, bias=True), rtol=1e-6)
    with pytest.raises(TypeError, match="Pass the class"):
        jm.fit(dist.Normal(), X)
    with pytest.raises(TypeError, match="not free parameters"):
        jm.fit(dist.Uniform, X)
