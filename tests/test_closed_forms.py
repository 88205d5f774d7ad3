"""Every optimiser must find the textbook estimators, from starts that are not the answer."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm

OPTIMIZERS = {
    "sgd": optax.sgd(0.1),
    "adam": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
    "newton": jm.newton(),
}
SMOOTH = ["exponential", "normal", "binomial", "poisson"]
TRIALS = 1000


def draw(family, rng, n):
    scale = 10 ** rng.uniform(-14, 14)
    match family:
        case "exponential":
            return rng.exponential(scale, n)
        case "normal":
            return scale * rng.normal(rng.choice([0, -5, 1e9]), 1, n)
        case "binomial":
            return rng.binomial(TRIALS, rng.uniform(0.02, 0.98), n).astype(float)
    return rng.poisson(10 ** rng.uniform(1, 12), n).astype(float)


def formula(family, x, weights):
    """{name: (estimate, standard error)}."""
    n = len(x) if weights is None else weights.sum()
    mean = x[0] + np.average(x - x[0], weights=weights)
    match family:
        case "exponential":
            return {"rate": (1 / mean, 1 / mean / np.sqrt(n))}
        case "normal":
            sd = np.sqrt(np.average((x - mean) ** 2, weights=weights))
            return {"loc": (mean, sd / np.sqrt(n)), "scale": (sd, sd / np.sqrt(2 * n))}
        case "binomial":
            p = mean / TRIALS
            return {"p": (p, np.sqrt(p * (1 - p) / (n * TRIALS)))}
    return {"rate": (mean, np.sqrt(mean / n))}


def fit_and_measure(family, weighted, **options):
    """Fits of 100 datasets, and how far each is from the formula, in units of what is allowed."""
    rng = np.random.default_rng([SMOOTH.index(family), weighted])
    datasets = [draw(family, rng, n) for n in rng.integers(3, 33, 100)]
    weights = [rng.uniform(0.1, 5, len(x)) if weighted else None for x in datasets]
    fixed = {"trials": TRIALS} if family == "binomial" else None
    fits = jm.fit_many(
        family, datasets, weights=weights if weighted else None, fixed=fixed, **options
    )
    formulas = [formula(family, x, w) for x, w in zip(datasets, weights, strict=True)]
    expected = {name: np.array([f[name] for f in formulas]).T for name in formulas[0]}

    def miss(params):
        # A millionth of a standard error, or the last digits of float64.
        return np.max(
            [
                abs(params[name] - value) / (1e-6 * se + 4 * np.spacing(abs(value)))
                for name, (value, se) in expected.items()
            ],
            axis=0,
        )

    return fits, miss, expected


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("family", SMOOTH)
def test_optimiser_reaches_the_formula(family, optimizer):
    for weighted in (False, True):
        fits, miss, expected = fit_and_measure(
            family, weighted, optimizer=OPTIMIZERS[optimizer], max_steps=2000, trace=True
        )
        starts = {name: path[:, 0] for name, path in fits.trace.params.items()}
        assert (miss(starts) > 1000).all()
        assert (fits.status == jm.Status.CONVERGED).all()
        assert (miss(fits.params) <= 1).all()
        for name, (_, se) in expected.items():
            assert_allclose(fits.se[name], se, rtol=1e-5)


@pytest.mark.parametrize("family", SMOOTH)
def test_an_optimiser_that_does_not_move_fails_the_same_checks(family):
    for weighted in (False, True):
        fits, miss, _ = fit_and_measure(
            family, weighted, optimizer=optax.set_to_zero(), max_steps=2000, trace=True
        )
        ends = {name: path[:, -1] for name, path in fits.trace.params.items()}
        assert (fits.status == jm.Status.NOT_CONVERGED).all()
        assert (miss(ends) > 1000).all()
        assert not (miss(fits.params) <= 1).any()


@pytest.mark.parametrize("family", SMOOTH)
def test_default_is_the_formula_itself(family):
    for weighted in (False, True):
        fits, miss, expected = fit_and_measure(family, weighted)
        assert not fits.steps.any()
        assert (miss(fits.params) <= 1).all()
        for name, (_, se) in expected.items():
            assert_allclose(fits.se[name], se, rtol=1e-6)


@pytest.mark.parametrize("family", SMOOTH)
def test_adam_on_a_large_dataset(family):
    x = draw(family, np.random.default_rng(1), 100_000)
    fixed = {"trials": TRIALS} if family == "binomial" else None
    fit = jm.fit(family, x, fixed=fixed, optimizer=optax.adam(0.05))
    for name, (value, se) in formula(family, x, None).items():
        assert abs(fit.params[name] - value) <= 1e-6 * se + 4 * np.spacing(abs(value))


def test_sixty_of_a_hundred():
    fit = jm.fit("binomial", [60], fixed={"trials": 100})
    assert fit.params == {"p": 0.6, "trials": 100}
    assert fit.loglik == pytest.approx(stats.binom.logpmf(60, 100, 0.6), abs=1e-12)


def test_binomial_pools_unequal_trials():
    successes, trials = [3, 0, 40, 7], [10, 2, 50, 7]
    fit = jm.fit("binomial", successes, fixed={"trials": trials})
    assert fit.params["p"] == pytest.approx(50 / 69, rel=1e-14)
    assert fit.loglik == pytest.approx(stats.binom.logpmf(successes, trials, 50 / 69).sum())
