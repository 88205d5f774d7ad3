"""Families with no closed form, optimisers of every kind, and the keywords that steer them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxmle as jm

X = np.random.default_rng(0).gamma(2.5, 2.0, 30)


def exact_gamma(x):
    with mp.workdps(50):
        mean = mp.fsum(x) / len(x)
        spread = mp.log(mean) - mp.fsum(map(mp.log, x)) / len(x)
        bracket = (1 / (2 * spread), 1 / spread)
        shape = mp.findroot(lambda a: (mp.log(a) - mp.digamma(a)) / spread - 1, bracket, "anderson")
        return {"shape": float(shape), "rate": float(shape / mean)}


def exact_weibull(x):
    logs = np.log1p((x - x.max()) / x.max()) if x.min() > x.max() / 2 else np.log(x / x.max())
    shape = optimize.brentq(
        lambda k: special.softmax(k * logs) @ logs - logs.mean() - 1 / k, 1e-3, 1e15, maxiter=500
    )
    return {"shape": shape, "scale": x.max() * np.exp(shape * logs).mean() ** (1 / shape)}


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.05)], ids=["default", "adam"])
@pytest.mark.parametrize(("family", "exact"), [("gamma", exact_gamma), ("weibull", exact_weibull)])
def test_roots_of_the_score_at_any_shape_and_scale(family, exact, optimizer):
    rng = np.random.default_rng(1)
    datasets = [
        10 ** rng.uniform(-14, 14) * getattr(rng, family)(10 ** rng.uniform(-1, 3), size=n)
        for n in rng.integers(3, 33, 60)
    ]
    datasets += [1e9 + rng.normal(size=30)]
    fits = jm.fit_many(family, datasets, optimizer=optimizer)
    assert (fits.status == jm.Status.CONVERGED).all()
    for x, fit in zip(datasets, fits, strict=True):
        assert fit.params == pytest.approx(exact(x), rel=2e-6, abs=0)


def test_gamma_covariance_is_the_inverse_information():
    fit = jm.fit("gamma", X)
    shape, rate = exact_gamma(X).values()
    information = [[special.polygamma(1, shape), -1 / rate], [-1 / rate, shape / rate**2]]
    assert_allclose(fit.cov, np.linalg.inv(information) / len(X), rtol=1e-7)
    loglik = stats.gamma.logpdf(X, shape, scale=1 / rate).sum()
    assert (fit.loglik, fit.aic, fit.bic) == pytest.approx(
        (loglik, 4 - 2 * loglik, 2 * np.log(30) - 2 * loglik), rel=1e-13
    )


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(), optax.scale(-0.05)),
        optax.adam(optax.exponential_decay(0.1, 100, 0.5)),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15)),
        optax.rmsprop(0.05),
    ],
    ids=["chain", "schedule", "backtracking", "rmsprop"],
)
def test_any_optax_transformation(optimizer):
    assert jm.fit("gamma", X, optimizer=optimizer).params == pytest.approx(exact_gamma(X), rel=1e-6)


def test_far_starts():
    starts = 10.0 ** np.random.default_rng(2).uniform(-6, 6, (2, 16))
    fits = jm.fit_many("gamma", [X] * 16, init={"shape": starts[0], "rate": starts[1]}, trace=True)
    assert_allclose(fits.trace.params["shape"][:, 0], starts[0])
    assert_allclose(fits.params["shape"], exact_gamma(X)["shape"], rtol=1e-6)


def test_trace_holds_the_log_likelihood_of_each_step():
    fit = jm.fit("normal", X, optimizer=optax.sgd(0.1), trace=True)
    loc, scale = fit.trace.params.values()
    assert len(loc) == fit.steps + 1
    assert_allclose(fit.trace.loglik, stats.norm.logpdf(X[:, None], loc, scale).sum(0), rtol=1e-12)
    assert fit.trace.grad_norm[-1] <= 1e-7 < fit.trace.grad_norm[-2]


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-5])
def test_tol_is_the_distance_left_in_standard_errors(tol):
    fit = jm.fit("normal", X, optimizer=optax.sgd(0.1), trace=True, tol=tol)
    errors = (fit.params["loc"] - X.mean()), (fit.params["scale"] - X.std()) * np.sqrt(2)
    assert np.hypot(*errors) * np.sqrt(30) / X.std() == pytest.approx(tol, rel=0.2)


def test_running_out_of_steps():
    options = {"optimizer": optax.sgd(0.1), "max_steps": 3}
    with pytest.raises(jm.FitError, match="NOT_CONVERGED: Stopped after 3 steps") as caught:
        jm.fit("normal", X, **options)
    failed = jm.fit("normal", X, throw=False, **options)
    assert not failed.converged
    assert failed.params == caught.value.fit.params
    assert failed.loglik == pytest.approx(stats.norm.logpdf(X, *failed.params.values()).sum())
    assert np.isnan(failed.se["loc"])


def test_a_fixed_parameter():
    fit = jm.fit("weibull", X, fixed={"shape": 2})
    assert fit.params == pytest.approx({"shape": 2, "scale": np.sqrt(np.mean(X**2))})
    assert fit.free == ["scale"]
    assert np.isnan(fit.se["shape"])
    assert fit.aic == pytest.approx(2 - 2 * fit.loglik)


def test_a_fixed_value_for_each_row():
    sd = np.linspace(0.5, 3, 30)
    fit = jm.fit("normal", X, fixed={"scale": sd})
    assert fit.params == pytest.approx({"loc": np.average(X, weights=sd**-2)})
    assert fit.se["loc"] == pytest.approx(np.sum(sd**-2) ** -0.5)


def test_everything_fixed():
    fit = jm.fit("gamma", X, fixed={"shape": 2, "rate": 3})
    assert fit.loglik == pytest.approx(stats.gamma.logpdf(X, 2, scale=1 / 3).sum())


def test_bounds():
    inside = jm.fit("gamma", X, bounds={"shape": (0.5, None)})
    assert inside.params == pytest.approx(exact_gamma(X), rel=1e-6)
    held = jm.fit("gamma", X, bounds={"shape": (None, 0.5)})
    assert held.status == jm.Status.BOUNDARY
    assert held.params == {"shape": 0.5, "rate": pytest.approx(0.5 / X.mean())}
    assert np.isnan(held.se["shape"])


def test_a_bound_moves_the_other_closed_form():
    fit = jm.fit("normal", X, bounds={"loc": (None, 1)})
    assert fit.params == pytest.approx({"loc": 1, "scale": np.sqrt(np.mean((X - 1) ** 2))})


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.05)}], ids=["default", "adam"])
@pytest.mark.parametrize("family", ["normal", "laplace", "uniform", "gamma", "weibull"])
def test_constant_data_has_no_maximum(family, options):
    for x, cause in [([0.1] * 7, "All 7 values equal 0.1"), ([3], "only one observation")]:
        with pytest.raises(jm.FitError, match=f"NO_MAXIMUM: .*{cause}"):
            jm.fit(family, x, **options)


def test_maxima_at_a_limit():
    for fit, name, limit in [
        (jm.fit("poisson", [0, 0, 0]), "rate", 0),
        (jm.fit("binomial", [0, 0], fixed={"trials": 5}), "p", 0),
        (jm.fit("binomial", [5, 5], fixed={"trials": 5}), "p", 1),
    ]:
        assert (fit.status, fit.params[name]) == (jm.Status.BOUNDARY, limit)
        assert fit.loglik == pytest.approx(0, abs=1e-12)
        assert fit.converged
        assert np.isnan(fit.se[name])
    assert jm.fit("exponential", [0, 0], throw=False).status == jm.Status.NO_MAXIMUM
    assert jm.fit("exponential", [4]).params == {"rate": 0.25}


def test_newton_alone_minimises_rosenbrock(x64):
    def loss(p):
        return 100 * (p["y"] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = jm.newton().update(grad, state, params, value=value, value_fn=loss)
        return optax.apply_updates(params, updates), state

    params = {"x": jnp.array(-1.2), "y": jnp.array(1.0)}
    state = jm.newton().init(params)
    for _ in range(50):
        params, state = step(params, state)
    assert_allclose(list(params.values()), 1, rtol=1e-10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
def test_solvers_are_freed_before_the_process_runs_out_of_mappings():
    program = """if True:
        import numpy as np, jaxmle as jm
        from jaxmle.engine import compiled

        def mappings_after(family):
            jm.fit(family, np.arange(10_000.0))
            return len(open("/proc/self/maps").readlines())

        first = mappings_after("normal")
        compiled.MOST_MAPPINGS = first - 1
        print(mappings_after("exponential") < first)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"
