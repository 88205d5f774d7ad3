"""What every registered family must do, and one of a user's own."""

import jax
import numpy as np
import pytest
from catalogue import CATALOGUE, scaled
from edge_cases import EXTREMES, LIMITS, TIES, TRIALS
from numpy.testing import assert_allclose, assert_array_equal
from partial_sweep import log_likelihood
from scipy import special, stats
from test_own_families import Maxwell

import jaxmle as jm
from jaxmle.engine.compiled import Effort

N = 500
NODES, WEIGHTS = np.polynomial.legendre.leggauss(200)
FAMILIES = jm.families.BY_NAME | {"maxwell": Maxwell()}
ENTRIES = CATALOGUE | {"maxwell": scaled(stats.maxwell)}


class Subject:
    """A family, typical parameters for it, data drawn by scipy, and the fit to that."""

    def __init__(self, name):
        self.family, self.entry = FAMILIES[name], ENTRIES[name]
        self.truth = self.entry.draw_params(Typical())
        self.given = {name: self.truth[name] for name in self.family.given}
        self.x = self.entry.scipy(self.truth).rvs(N, np.random.default_rng(0)).astype(float)
        self.fit = self.refit(self.x)
        # With everything fixed, a fit stands for any member of the family.
        self.held = jm.fit(self.family, self.x, fixed=self.truth)

    def refit(self, x, **options):
        return jm.fit(self.family, x, fixed=self.given | options.pop("fixed", {}), **options)

    def members(self):
        """Parameters from all over the usual range."""
        rng = np.random.default_rng(1)
        return [self.entry.draw_params(rng) for _ in range(6)]


class Typical:
    """In place of a generator, always the same point of a range."""

    def uniform(self, low, high):
        return low + 0.3 * (high - low)


@pytest.fixture(scope="module", params=list(FAMILIES))
def subject(request):
    return Subject(request.param)


def test_density_and_tails_equal_scipys(subject):
    # scipy's von Mises cdf is a normal approximation at high concentrations.
    rounding = 1e-5 if subject.family.name == "von_mises" else 1e-12
    for params in subject.members():
        peer = subject.entry.scipy(params)
        x = peer.ppf([0.001, 0.1, 0.4, 0.5, 0.8, 0.999])
        assert_allclose(subject.held.logpdf(x, **params), subject.entry.log_prob(params, x), 1e-9)
        assert_allclose(subject.held.cdf(x, **params), peer.cdf(x), 1e-9, rounding)
        assert_allclose(subject.held.sf(x, **params), peer.sf(x), 1e-9, rounding)


def test_outside_the_support(subject):
    fit, peer = subject.held, subject.entry.scipy(subject.truth)
    assert np.isnan([fit.pdf(np.nan), fit.cdf(np.nan), fit.quantile(np.nan)]).all()
    assert_array_equal([fit.cdf([-np.inf, np.inf]), fit.sf([np.inf, -np.inf])], [[0, 1]] * 2)
    if subject.family.name != "von_mises":
        low, high = peer.support()
        assert_allclose(fit.quantile([0, 1]), [low, high], rtol=1e-14)
        assert_array_equal(fit.pdf([low - 1, high + 1]), 0)
        assert_array_equal(fit.cdf([low - 1, high + 1]), [0, 1])


def integral(fit, params, low, high):
    """The log of the probability between two values, from the density alone."""
    half = (high - low) / 2
    return special.logsumexp(fit.logpdf(low + half * (NODES + 1), **params), b=WEIGHTS * abs(half))


def test_total_mass_is_one(subject):
    fit = subject.held
    if subject.family.discrete:
        masses = [fit.pdf(np.arange(first, first + 1000)) for first in range(0, 6000, 1000)]
        assert np.sum(masses) == pytest.approx(1, abs=1e-13)
        return
    tails = 10.0 ** np.arange(-11, 0)
    cuts = fit.quantile([*tails, 0.5, *(1 - tails[::-1])])
    mass = np.exp([integral(fit, {}, *ends) for ends in zip(cuts, cuts[1:], strict=False)]).sum()
    assert mass == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("side", [-1, 1])
def test_far_tails_are_the_integral_of_the_density(subject, side):
    fit = subject.held
    log_tail = fit.logcdf if side < 0 else fit.logsf
    for params in subject.members():
        end, median, quartile = fit.quantile([side > 0, 0.5, 0.5 + side / 4], **params)
        if np.isfinite(end):
            ladder = end + (median - end) * 0.75 ** np.arange(900)
            ladder = ladder[subject.family.discrete | (abs(ladder - end) >= 1e-5 * abs(end))]
        else:
            ladder = median + side * (1e-3 + abs(quartile - median)) * 1.1 ** np.arange(900)
        if subject.family.discrete:
            ladder = np.floor(ladder).clip(max=end - 1 if side > 0 else None)
        logs = log_tail(ladder, **params)
        assert not np.isnan(logs).any()
        if subject.family.discrete:
            k = ladder[np.count_nonzero(logs > -2000) - 1]
            inner, outer = log_tail([k, k + side], **params)
            between = fit.logpdf(k + (side > 0), **params)
        else:
            last = np.count_nonzero(logs[1:] > -1000) - 1
            inner, outer = logs[last : last + 2]
            between = integral(fit, params, *ladder[last : last + 2])
        assert np.logaddexp(outer, between) == pytest.approx(inner, rel=1e-10, abs=1e-9)


def test_quantile_inverts_the_cdf(subject):
    fit, q = subject.held, np.array([1e-6, 0.01, 0.3, 0.5, 0.77, 0.999])
    for params in subject.members():
        x = fit.quantile(q, **params)
        if subject.family.discrete:
            assert (fit.cdf(x - 1, **params) < q).all()
            assert (fit.cdf(x, **params) >= q).all()
            assert_array_equal(fit.quantile(fit.cdf(x, **params), **params), x)
        else:
            rounding = 8 * np.spacing(abs(x)) * fit.pdf(x, **params)
            assert (abs(fit.cdf(x, **params) - q) <= 1e-10 * q + rounding).all()


def test_sampler_follows_the_cdf(subject):
    fit = subject.held
    for seed, params in enumerate(subject.members()):
        x = fit.sample(1000, seed=seed, **params)
        assert_array_equal(x, fit.sample(1000, seed=seed, **params))
        uniforms = fit.cdf(x, **params)
        if subject.family.discrete:
            uniforms -= np.random.default_rng(99).random(1000) * fit.pdf(x, **params)
        assert stats.kstest(uniforms, "uniform").pvalue > 1e-4


def test_derivatives_equal_differences(subject, x64):
    family, h = subject.family, 1e-5
    moves = np.random.default_rng(2).uniform(0.5, 1, len(family.params))

    def along(t, x):
        params = dict(subject.truth)
        for name, move in zip(family.params, moves, strict=True):
            params[name] = params[name] + t * move * min(abs(params[name]), 1)
        return jax.numpy.stack([family.log_prob(params, x), *family.log_tails(params, x)])

    def with_slope(function):
        return lambda t, x: jax.jvp(lambda t: function(t, x), (t,), (1.0,))

    orders = jax.jit(with_slope(with_slope(along)), compiler_options=Effort.QUICK.options)
    x = subject.held.quantile([0.02, 0.3, 0.7, 0.9])
    before, ((_, slope), (_, bend)), after = (orders(t, x) for t in (-h, 0.0, h))
    differences = (np.array(after[0]) - np.array(before[0])) / (2 * h)
    assert_allclose([slope, bend], differences, rtol=1e-5, atol=1e-8)


def test_recovers_the_truth_at_a_maximum_of_scipys_density(subject):
    fit = subject.fit
    assert fit.status == jm.Status.CONVERGED
    assert fit.loglik == pytest.approx(subject.entry.log_prob(fit.params, subject.x).sum(), 1e-11)
    for name in fit.free:
        assert abs(fit.params[name] - subject.truth[name]) < 4 * fit.se[name]
        for way in (-0.01, 0.01):
            moved = fit.params | {name: fit.params[name] + way * fit.se[name]}
            assert subject.entry.log_prob(moved, subject.x).sum() < fit.loglik + 1e-10


def assert_same(fit, params, loglik):
    for name in fit.free:
        assert abs(fit.params[name] - params[name]) <= 1e-6 * fit.se[name], name
    assert fit.loglik == pytest.approx(loglik, rel=1e-11)


def test_units_do_not_matter(subject):
    if subject.entry.powers is None:
        pytest.skip("counts, proportions and angles have no unit")
    for unit in (1e-14, 1e11):
        expected = subject.entry.in_units(subject.fit.params, unit)
        assert_same(
            subject.refit(subject.x * unit), expected, subject.fit.loglik - N * np.log(unit)
        )


def test_weights_are_repeated_rows(subject):
    weights = np.random.default_rng(3).integers(0, 4, 250)
    repeated = subject.refit(subject.x[:250].repeat(weights))
    weighted = subject.refit(subject.x[:250], weights=weights)
    assert_same(weighted, repeated.params, repeated.loglik)
    assert_allclose(weighted.cov, repeated.cov, rtol=1e-5, atol=1e-12)


def test_each_parameter_fixed_in_turn(subject):
    for name in subject.family.params:
        at_estimate = subject.refit(subject.x, fixed={name: subject.fit.params[name]})
        assert_same(at_estimate, subject.fit.params, subject.fit.loglik)
        at_truth = subject.refit(subject.x, fixed={name: subject.truth[name]})
        assert subject.held.loglik - 1e-9 <= at_truth.loglik <= subject.fit.loglik
        scipys = subject.entry.log_prob(at_truth.params, subject.x).sum()
        assert at_truth.loglik == pytest.approx(scipys, rel=1e-11)


def test_a_batch_equals_its_single_fits(subject):
    datasets = [subject.x, subject.x[:150], np.full(150, subject.x[0]), subject.x[::2]]
    fits = jm.fit_many(subject.family, datasets, fixed=subject.given)
    medians = fits.quantile([0.5])
    for x, picked, median in zip(datasets, fits, medians, strict=True):
        alone = subject.refit(x, throw=False)
        assert picked.status == alone.status != jm.Status.NOT_CONVERGED
        if alone.converged:
            assert picked.params == pytest.approx(alone.params, rel=1e-6)
            assert median == pytest.approx(alone.quantile(0.5), rel=1e-6)
        else:
            assert np.isnan(median)


def test_censored_and_truncated_data_reach_a_maximum_of_scipys_likelihood(subject):
    """Half the rows have a window, and a third are in bins, the outer two of them open."""
    x, peer, place = subject.x[:120], subject.entry.scipy(subject.truth), np.arange(120)
    first, last = -np.inf, np.inf
    if subject.family.period is not None:
        first, last = subject.truth["loc"] - np.pi, subject.truth["loc"] + np.pi
        x = first + (x - first) % subject.family.period
    edges = np.r_[first, np.unique(peer.ppf([0.2, 0.5, 0.8])), last]
    bins = np.searchsorted(edges, x)
    lower, upper = np.where(place % 3, x, edges[[bins - 1, bins]])
    low, high = np.where(place % 2, peer.ppf([[0.1], [0.95]]), [[first], [last]])
    rows = np.array([lower, upper, low, high, 3 + place % 4])[:, (low < x) & (x <= high)]
    fit = subject.refit(jm.Censored(*rows[:2]), truncate=rows[2:4], weights=rows[4])
    assert fit.status == jm.Status.CONVERGED

    def scipys(moves):
        moved = {name: fit.params[name] + move for name, move in zip(fit.free, moves, strict=True)}
        return log_likelihood(subject.entry, fit.params | moved, *rows)

    # One standard error along any axis of the covariance costs a half.
    axes = 0.02 * np.linalg.cholesky(fit.cov).T
    top, around = scipys(0 * axes[0]), np.array([[scipys(a), scipys(-a)] for a in axes])
    assert fit.loglik == pytest.approx(top, rel=1e-10)
    assert not (around > top + 1e-9).any()
    if not subject.family.kinks:
        assert_allclose(top - around.mean(axis=1), 0.02**2 / 2, rtol=0.01)


def test_a_value_on_an_end_of_the_support(subject):
    ends = [end for end in subject.family.support if np.isfinite(end)]
    if not ends:
        pytest.skip("the support has no fixed end")
    for end in ends:
        x = np.append(subject.x, end)
        if 0 < np.exp(subject.entry.log_prob(subject.truth, end)) < np.inf:
            assert subject.refit(x).converged
        else:
            with pytest.raises(jm.DataError, match=f"position {N}: .* the other values alone"):
                subject.refit(x)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_each_limit(subject):
    declared = [ending for ending in subject.family.endings if isinstance(ending, jm.Limit)]
    cases = LIMITS.get(subject.family.name, [])
    assert len(cases) == len(declared)
    for limit, (x, peer) in zip(declared, cases, strict=True):
        fit = jm.fit(subject.family, x, fixed=dict.fromkeys(subject.given, TRIALS))
        assert fit.status == jm.Status.BOUNDARY
        assert {name: fit.params[name] for name in limit.at} == limit.at
        assert np.isnan([fit.se[name] for name in limit.at]).all()
        assert f"becomes the {limit.family.name}" in fit.message
        logs = peer.logpmf(x) if subject.family.discrete else peer.logpdf(x)
        assert fit.loglik == pytest.approx(logs.sum(), abs=1e-8)
        assert_allclose(fit.logpdf(x), logs, atol=1e-7)
        assert_allclose(fit.cdf(x), peer.cdf(x), atol=1e-7)
        assert_allclose(fit.quantile([0.1, 0.8]), peer.ppf([0.1, 0.8]), rtol=1e-7)
        below = np.mean(fit.sample(1000, seed=0) <= peer.median())
        assert below == pytest.approx(peer.cdf(peer.median()), abs=4 * np.sqrt(0.25 / 1000))


def test_ties_that_leave_no_maximum(subject):
    if subject.family.name not in TIES:
        pytest.skip("only constant data has no maximum")
    x, reason = TIES[subject.family.name]
    with pytest.raises(jm.FitError, match=reason):
        subject.refit(x)


def test_extreme_parameters(subject):
    if subject.family.name not in EXTREMES:
        pytest.skip("the formula does not cancel")
    x, name, estimate, error = EXTREMES[subject.family.name]
    fit = subject.refit(x)
    assert fit.status == jm.Status.CONVERGED
    assert fit.params[name] == pytest.approx(estimate, rel=1e-5)
    assert fit.se[name] == pytest.approx(error, rel=1e-4)
