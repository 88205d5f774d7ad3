"""Families defined through the public interface. `Maxwell` also takes the conformance suite."""

import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm


class Maxwell(jm.Family):
    name = "maxwell"
    params = {"scale": jm.positive()}
    support = (0, math.inf)
    open_support = True

    def log_prob(self, params, x):
        z = x / params["scale"]
        return math.log(2 / math.pi) / 2 + 2 * jnp.log(z) - z * z / 2 - jnp.log(params["scale"])

    def log_tails(self, params, x):
        return jm.special.gamma_tails(1.5, (x / params["scale"]) ** 2 / 2)


class LogSeries(jm.Family):
    name = "log series"
    params = {"p": jm.interval(0, 1)}
    support = (1, math.inf)
    discrete = True

    def log_prob(self, params, x):
        return x * jnp.log(params["p"]) - jnp.log(x) - jnp.log(-jnp.log1p(-params["p"]))


class PlainNegativeBinomial(jm.Family):
    """The textbook formula, whose terms cancel at a large size."""

    name = "plain"
    params = {"mean": jm.positive(), "size": jm.positive()}

    def log_prob(self, params, x):
        m, k = params["mean"], params["size"]
        choices = gammaln(x + k) - gammaln(k) - gammaln(x + 1)
        return choices + k * jnp.log(k / (k + m)) + x * jnp.log(m / (k + m))


class WithLimit(PlainNegativeBinomial):
    endings = (jm.Limit(jm.families.poisson, {"size": math.inf}, {"mean": "rate"}),)


class Shifted(jm.Family):
    name = "shifted"
    params = {"loc": jm.real()}

    def __init__(self, shifts):
        self.shifts = shifts

    def log_prob(self, params, x):
        return -((x - params["loc"] - self.shifts.sum()) ** 2) / 2


UNDERDISPERSED = [x for x in np.random.default_rng(0).poisson(5, (60, 100)) if x.var() < x.mean()]


def test_a_fit_pickles():
    fit = pickle.loads(pickle.dumps(jm.fit(Maxwell(), [1, 2, 2])))
    assert fit.model == Maxwell()
    assert fit.params["scale"] == pytest.approx(1, rel=1e-7)


def test_a_density_alone_fits_and_checks_its_data():
    x = np.array([1, 1, 2, 7, 1, 3])
    fit = jm.fit(LogSeries(), x)
    assert stats.logser.mean(fit.params["p"]) == pytest.approx(x.mean(), rel=1e-7)
    assert_allclose(fit.pdf([0, 1, 1.5, 4]), stats.logser.pmf([0, 1, 1.5, 4], fit.params["p"]))
    with pytest.raises(NotImplementedError, match="needs a log_tails method"):
        fit.cdf(1)
    with pytest.raises(jm.DataError, match="position 1: 0.0. The log series family needs"):
        jm.fit(LogSeries(), [1, 0])


def test_a_limit_is_found_before_rounding_hides_the_slope():
    for weights in ([1, 1], [1e4, 1]):
        fit = jm.fit(LogSeries(), [1, 1], weights=weights)
        assert (fit.status, fit.params["p"]) == (jm.Status.BOUNDARY, 0)
        assert fit.loglik == pytest.approx(0, abs=1e-8)


def test_rounding_is_not_taken_for_a_maximum():
    statuses = {jm.fit(PlainNegativeBinomial(), x, throw=False).status for x in UNDERDISPERSED}
    assert statuses
    assert jm.Status.CONVERGED not in statuses


def test_a_declared_limit():
    for x in UNDERDISPERSED:
        fit = jm.fit(WithLimit(), x)
        assert fit.params == pytest.approx({"mean": x.mean(), "size": np.inf})
        assert fit.loglik == pytest.approx(stats.poisson.logpmf(x, x.mean()).sum())


def test_a_reset_attribute_is_not_served_from_an_old_compilation():
    family = Shifted(np.array([1.0, 2.0]))
    first = jm.fit(family, [10])
    family.shifts = np.array([3.0, 4.0])
    assert jm.fit(family, [10]).params["loc"] == pytest.approx(3)
    assert first.params["loc"] == pytest.approx(7)
    assert first.logpdf(10) == pytest.approx(0)


def test_the_class_is_not_a_family():
    with pytest.raises(TypeError, match="not the class Maxwell"):
        jm.fit(Maxwell, [1])
