"""Custom models as statisticians write them, against statsmodels, scipy and closed forms."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from jax.nn import log_sigmoid
from jax.scipy.special import gammaincc
from jax.scipy.stats import gamma, norm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxmle as jm


def logistic(params, data):
    return log_sigmoid((2 * data["y"] - 1) * (data["X"] @ params["beta"]))


def poisson(params, data):
    return jm.families.poisson.logpdf(data["y"], rate=jnp.exp(data["X"] @ params["beta"]))


def negative_binomial(params, data):
    mean = jnp.exp(data["X"] @ params["beta"])
    return jm.families.negative_binomial.logpdf(data["y"], mean=mean, size=1 / params["alpha"])


def linear(params, data):
    return norm.logpdf(data["y"], data["X"] @ params["beta"], params["scale"])


LOGISTIC = jm.Model(logistic, {"beta": jm.real(3)})
POISSON = jm.Model(poisson, {"beta": jm.real(3)})
NEGATIVE_BINOMIAL = jm.Model(negative_binomial, {"beta": jm.real(3), "alpha": jm.positive()})


def design(seed, n=300):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    return rng, X, X @ [0.5, 0.8, -0.4]


@pytest.mark.parametrize(
    ("model", "peer", "draw"),
    [
        (LOGISTIC, sm.Logit, lambda rng, eta: rng.logistic(eta) > 0),
        (POISSON, sm.Poisson, lambda rng, eta: rng.poisson(np.exp(eta))),
        (
            NEGATIVE_BINOMIAL,
            sm.NegativeBinomial,
            lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
        ),
    ],
)
def test_it_agrees_with_statsmodels_in_any_units(model, peer, draw):
    for seed in range(5):
        rng, X, eta = design(seed)
        y = draw(rng, eta) * 1.0
        theirs = peer(y, X).fit(disp=0, maxiter=500)
        theirs = peer(y, X).fit(theirs.params, method="newton", tol=1e-13, disp=0)
        fit = jm.fit(model, {"X": X, "y": y})
        assert_allclose(np.hstack([*fit.params.values()]), theirs.params, rtol=1e-6)
        assert_allclose(np.hstack([*fit.se.values()]), theirs.bse, rtol=1e-6)
        assert fit.loglik == pytest.approx(theirs.llf, rel=1e-10)

        raw = jm.fit(model, {"X": X * [1, 10, 1e6] + [0, 2000, 0], "y": y})  # years and money
        assert_allclose(raw.params["beta"][1:] * [10, 1e6], theirs.params[1:3], rtol=1e-6)
        assert_allclose(raw.se["beta"][1:] * [10, 1e6], theirs.bse[1:3], rtol=1e-6)


def test_longley_to_full_accuracy():
    frame = sm.datasets.longley.load_pandas()
    X, y = sm.add_constant(frame.exog).to_numpy(), frame.endog.to_numpy()
    with mpmath.workdps(60):
        inverse = (mpmath.matrix(X).T * mpmath.matrix(X)) ** -1
        beta = inverse * mpmath.matrix(X).T * mpmath.matrix(y)
        variance = mpmath.norm(mpmath.matrix(y) - mpmath.matrix(X) * beta) ** 2 / 16
        se = [float(mpmath.sqrt(variance * inverse[i, i])) for i in range(7)]
    fit = jm.fit(jm.Model(linear, {"beta": jm.real(7), "scale": jm.positive()}), {"X": X, "y": y})
    assert_allclose(fit.params["beta"], list(map(float, beta)), rtol=1e-7)
    assert_allclose(fit.se["beta"], se, rtol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_separation_and_collinearity(seed):
    rng, X, eta = design(seed)
    y = (rng.logistic(eta) > 0) * 1.0
    with pytest.raises(jm.FitError, match="NO_MAXIMUM"):
        jm.fit(LOGISTIC, {"X": X, "y": (eta > 0) * 1.0})
    rare = np.column_stack([X[:, :2], y * (np.arange(300) < 20)])
    with pytest.raises(jm.FitError, match=r"NO_MAXIMUM: .* as beta\[2\] rises"):
        jm.fit(LOGISTIC, {"X": rare, "y": y})
    with pytest.raises(jm.FitError, match=r"NOT_IDENTIFIED: .* beta\[1\] and beta\[2\]"):
        jm.fit(LOGISTIC, {"X": X[:, [0, 1, 1]] * [1, 1, 0.3], "y": y})


def test_an_index_out_of_range_is_refused():
    model = jm.Model(
        lambda p, d: norm.logpdf(d["y"], p["level"][d["group"]]), {"level": jm.real(2)}
    )
    y = [1.0, 2.0, 3.0, 6.0]
    assert_allclose(jm.fit(model, {"y": y, "group": [0, 0, 1, 1]}).params["level"], [1.5, 4.5])
    with pytest.raises(jm.DataError, match="past its end"):
        jm.fit(model, {"y": y, "group": [0, 1, 1, 2]})


def test_a_cliff_says_to_bound_it():
    def log_prob(params, x):
        return jnp.where(x <= params["end"], -jnp.log(params["end"]), -jnp.inf)

    model, x = jm.Model(log_prob, {"end": jm.positive()}), [1.0, 7.0, 3.0]
    with pytest.raises(jm.FitError, match="bounds= at the data's extreme"):
        jm.fit(model, x)
    assert jm.fit(model, x, bounds={"end": (7, None)}).params["end"] == 7


def test_a_nan_at_the_start_names_its_row():
    model = jm.Model(lambda p, x: p["a"] * jnp.log(x) - p["a"] ** 2, {"a": jm.real()})
    with pytest.raises(
        jm.FitError, match="start, a = 0: it is nan for 2 rows, .* position 2.*init="
    ):
        jm.fit(model, [np.nan, 1, -1, 2, -3], missing="drop")


def test_a_nan_gradient_names_its_parameter_and_row():
    def log_prob(params, x):
        wet = params["slope"] * jnp.log(x) - params["slope"] ** 2
        return jnp.where(x > 0, wet, 0.0) - (x - params["loc"]) ** 2

    model = jm.Model(log_prob, {"loc": jm.real(), "slope": jm.real()})
    with pytest.raises(jm.FitError, match=r"gradient in slope .* position 3.*jnp\.where"):
        jm.fit(model, [1.0, 2.0, 3.0, 0.0, 4.0, 0.0, 5.0])


def test_a_function_whose_second_derivative_jax_lacks():
    def log_prob(params, data):
        x, shape, rate = data["x"], params["shape"], params["rate"]
        survived = jnp.log(gammaincc(shape, rate * x))
        return jnp.where(data["seen"], gamma.logpdf(x, shape, scale=1 / rate), survived)

    x = np.random.default_rng(0).gamma(2, 30, 80)
    x, seen = x.clip(max=80), x < 80
    model = jm.Model(log_prob, {"shape": jm.positive(), "rate": jm.positive()})
    fit = jm.fit(model, {"x": x, "seen": seen})

    def loglik(shape, rate):
        events = sum(shape * mpmath.log(rate * v) - rate * v - mpmath.log(v) for v in x[seen])
        tail = mpmath.log(mpmath.gammainc(shape, 80 * rate, regularized=True))
        return events - int(seen.sum()) * mpmath.loggamma(shape) + int(np.sum(~seen)) * tail

    point = tuple(map(float, fit.params.values()))
    score = np.array([mpmath.diff(loglik, point, order) for order in [(1, 0), (0, 1)]], float)
    orders = [[(2, 0), (1, 1)], [(1, 1), (0, 2)]]
    hessian = np.array(
        [[mpmath.diff(loglik, point, order) for order in row] for row in orders], float
    )
    assert_allclose(fit.cov, np.linalg.inv(-hessian), rtol=1e-5)
    assert score @ fit.cov @ score < 1e-12


def test_a_maximum_on_kinks():
    def log_prob(params, data):
        return -abs(data["y"] - data["X"] @ params["beta"]) / params["scale"] - jnp.log(
            params["scale"]
        )

    rng, X, eta = design(0)
    y = rng.laplace(eta)
    fit = jm.fit(jm.Model(log_prob, {"beta": jm.real(3), "scale": jm.positive()}), {"X": X, "y": y})
    exact = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1)).eqlin.marginals
    scale = np.mean(abs(y - X @ exact))
    assert_allclose(fit.params["beta"], exact, atol=1e-7)
    assert fit.params["scale"] == pytest.approx(scale)
    assert_allclose(fit.se["beta"], scale * np.diag(np.linalg.inv(X.T @ X)) ** 0.5, rtol=0.02)


def test_a_family_inside_a_censored_regression():
    def log_prob(params, data):
        own = {"shape": params["shape"], "scale": jnp.exp(data["X"] @ params["beta"])}
        weibull = jm.families.weibull
        return jnp.where(
            data["seen"], weibull.logpdf(data["t"], **own), weibull.logsf(data["t"], **own)
        )

    rng, X, eta = design(0)
    t = np.exp(eta) * rng.weibull(0.7, 300)
    t[0] = 0  # censored at once, where the discarded density is infinite
    data = {"X": X, "t": t.clip(max=3), "seen": (t < 3) & (t > 0)}
    fit = jm.fit(jm.Model(log_prob, {"beta": jm.real(3), "shape": jm.positive()}), data)
    # For a known shape, the events follow a Poisson regression with an offset.
    shape = fit.params["shape"]
    offset = shape * np.log(data["t"][1:])
    theirs = sm.Poisson(data["seen"][1:] * 1, X[1:], offset=offset).fit(disp=0, tol=1e-13)
    assert_allclose(fit.params["beta"], -theirs.params / shape, rtol=1e-6)


def test_a_familys_functions_by_themselves():
    x, gamma = np.array([-1, 0.5, 40, np.inf]), jm.families.gamma
    for name in ("logpdf", "logcdf", "logsf"):
        expected = getattr(stats.gamma(2.5, scale=0.5), name)(x[:3])
        assert_allclose(getattr(gamma, name)(x, shape=2.5, rate=2)[:3], expected, rtol=1e-12)
    assert np.isnan(gamma.logpdf(1.0, shape=-2.5, rate=2))
    with pytest.raises(TypeError, match="needs a value for rate"):
        gamma.logpdf(1.0, shape=2)
    with pytest.raises(ValueError, match="Unknown parameter of the gamma family: 'scale'"):
        gamma.logpdf(1.0, shape=2, scale=1)


def test_a_familys_functions_follow_its_attributes():
    class Shifted(jm.Family):
        name, params = "shifted", {"scale": jm.positive()}

        def log_prob(self, params, x):
            return norm.logpdf(x, self.centre, params["scale"])

    family = Shifted()
    for centre in (0.0, 3.0):
        family.centre = centre
        assert family.logpdf(1.0, scale=2) == pytest.approx(stats.norm.logpdf(1, centre, 2))


class TestManyParameters:
    GROUPS = 1500
    MODEL = jm.Model(
        lambda p, d: norm.logpdf(d["y"], p["level"][d["group"]] + p["slope"] * d["x"], p["scale"]),
        {"level": jm.real(GROUPS), "slope": jm.real(), "scale": jm.positive()},
    )

    def data(self):
        rng, group = np.random.default_rng(0), np.arange(4 * self.GROUPS) // 4
        x = rng.normal(2000, 10, len(group))
        return {"group": group, "x": x, "y": group / 10 + 0.3 * x + rng.normal(size=len(x))}

    def test_fixed_effects(self):
        data = self.data()
        fit = jm.fit(self.MODEL, data)
        x, y = (a - a.mean(1, keepdims=True) for a in (data[k].reshape(-1, 4) for k in "xy"))
        slope = np.sum(x * y) / np.sum(x * x)
        scale = np.std(y - slope * x)
        assert (fit.params["slope"], fit.params["scale"]) == pytest.approx((slope, scale), rel=1e-7)
        assert len(str(fit).splitlines()) < 30
        assert max(leaf.size for leaf in jax.tree.leaves(vars(fit))[1:] if np.ndim(leaf)) < 10_000
        assert fit.se["slope"] == pytest.approx(scale / np.sqrt(np.sum(x * x)), rel=1e-6)
        with pytest.raises(ValueError, match='method="wald"'):
            fit.confint()

    def test_collinearity(self):
        data = self.data()
        fit = jm.fit(self.MODEL, data | {"x": data["group"] % 2 * 1.0}, throw=False)
        assert fit.status == jm.Status.NOT_IDENTIFIED
        assert len(fit.message) < 400

    def test_empty_categories(self):
        kinds = np.random.default_rng(0).integers(200, size=500)
        model = jm.Model(lambda p, k: jnp.log(p["shares"])[k], {"shares": jm.simplex(200)})
        fit, shares = jm.fit(model, kinds), np.bincount(kinds, minlength=200) / 500
        assert_allclose(fit.params["shares"], shares, rtol=1e-6)
        errors = np.where(shares > 0, np.sqrt(shares * (1 - shares) / 500), np.nan)
        assert_allclose(fit.se["shares"], errors, rtol=1e-6)

    def test_raw_years_and_separation(self):
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(2000, 150)), rng.integers(2, size=2000) * 1.0
        model = jm.Model(logistic, {"beta": jm.real(150)})
        theirs = sm.Logit(y, X).fit(disp=0, tol=1e-13)
        assert_allclose(jm.fit(model, {"X": X, "y": y}).params["beta"], theirs.params, atol=1e-7)
        years = X.copy()
        years[:, :3] = rng.integers(-15, 15, (2000, 1)) ** np.arange(3)
        theirs = sm.Logit(y, years).fit(disp=0, tol=1e-13)
        years[:, :3] = (years[:, 1:2] + 2005) ** np.arange(3)
        assert_allclose(
            jm.fit(model, {"X": years, "y": y}).params["beta"][2:], theirs.params[2:], atol=1e-7
        )
        X[:, 7] = y * (np.arange(2000) < 30)
        with pytest.raises(jm.FitError, match=r"NO_MAXIMUM: .* beta\[7\] rises"):
            jm.fit(model, {"X": X, "y": y})


class TestMinibatches:
    def test_mapped_files_give_the_full_fit(self, tmp_path):
        rng, X, eta = design(0, 200_001)
        data = {"X": X.astype(np.float32), "y": (rng.logistic(eta) > 0).astype(np.int8)}
        for name, array in data.items():
            np.save(tmp_path / name, array)
        mapped = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in data}
        fit = jm.fit(LOGISTIC, mapped, batch_size=128, max_steps=300, trace=True)
        theirs = sm.Logit(data["y"], data["X"].astype(float)).fit(disp=0, tol=1e-13)
        assert_allclose(fit.params["beta"], theirs.params, rtol=1e-8)
        assert_allclose(fit.se["beta"], theirs.bse, rtol=1e-6)
        assert (fit.loglik, fit.n_obs) == pytest.approx((theirs.llf, 200_001), rel=1e-12)
        assert 300 < fit.steps <= 305
        assert_allclose(fit.trace.params["beta"][300], theirs.params, atol=0.2)
        assert any(leaf is mapped["X"] for leaf in jax.tree.leaves(fit))

    def test_a_family_with_weights_and_another_optimiser(self):
        rng = np.random.default_rng(0)
        x, weights = rng.exponential(1e4, 5000), rng.integers(3, size=5000)
        fit = jm.fit("exponential", x, weights=weights, batch_size=32.0, optimizer=optax.sgd(0.1))
        assert fit.params["rate"] == pytest.approx(1 / np.average(x, weights=weights))

    def test_refusals(self):
        _, X, eta = design(0)
        X[250, 1] = np.nan
        with pytest.raises(jm.DataError, match="missing value .* position 250, 1"):
            jm.fit(LOGISTIC, {"X": X, "y": eta > 0}, batch_size=10)
        with pytest.raises(ValueError, match="batch_size must be a whole number"):
            jm.fit("normal", eta, batch_size=0)
        total = jm.Model(lambda p, x: norm.logpdf(x, p["loc"]).sum(), {"loc": jm.real()})
        with pytest.raises(jm.DataError, match="one value for each row"):
            jm.fit(total, eta, batch_size=10)
