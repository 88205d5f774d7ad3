"""What the plots draw, checked against formulas."""

import io

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm
from jaxmle.data import survival
from jaxmle.data.sample import Sample

X = np.random.default_rng(0).gamma(2.5, 2.0, 30)


@pytest.fixture(autouse=True)
def _close_figures(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("A plot must not show itself."))
    yield
    plt.close("all")


def descent(x=X, **options):
    return jm.fit("normal", x, optimizer=optax.sgd(0.1), trace=True, **options)


def test_convergence_is_measured_from_the_closed_form_even_if_the_fit_fell_short():
    fit = descent(tol=2.0)
    gap, gradient, loc, scale = jm.plot.convergence(fit).axes
    top = stats.norm.logpdf(X, X.mean(), X.std()).sum()
    assert_allclose(gap.lines[0].get_ydata(), top - fit.trace.loglik)
    assert_allclose(gradient.lines[0].get_ydata(), fit.trace.grad_norm)
    assert gap.get_yscale() == gradient.get_yscale() == "log"
    for ax, name, value in [(loc, "loc", X.mean()), (scale, "scale", X.std())]:
        assert_allclose(ax.lines[0].get_ydata(), fit.trace.params[name])
        assert_allclose(ax.lines[1].get_ydata(), value)
        assert ax.get_ylim()[0] < value < fit.trace.params[name][0] < ax.get_ylim()[1]


def test_labels_stay_text():
    labels = [r"$\nonsense{$", "_hidden"]
    figure = jm.plot.convergence(dict.fromkeys(labels, descent()))
    figure.savefig(io.BytesIO())
    assert [text.get_text().split(":")[0] for text in figure.legends[0].texts[:2]] == labels


@pytest.mark.parametrize("how", ["stacked", "ragged", "vmap"])
def test_a_batch_is_a_band_of_its_usable_datasets(how, x64):
    datasets = np.random.default_rng(1).exponential(size=(8, 20))
    datasets[3, 0] = -1
    options = {"optimizer": optax.sgd(0.1), "trace": True}
    if how == "vmap":
        fits = jax.vmap(lambda x: jm.fit("exponential", x, **options))(datasets)
    else:
        datasets = [x[: 10 + i] for i, x in enumerate(datasets)] if how == "ragged" else datasets
        fits = jm.fit_many("exponential", datasets, **options)
    figure = jm.plot.convergence(fits)
    starts = np.delete(
        np.array(fits.trace.params["rate"])[:, 0] - [1 / x.mean() for x in datasets], 3
    )
    assert figure.axes[2].lines[0].get_ydata()[0] == pytest.approx(np.median(starts))
    assert all(ax.collections for ax in figure.axes)
    assert "7 of 8 fits" in figure.legends[0].texts[0].get_text()


def test_a_diverged_fit_can_be_seen():
    fit = jm.fit("normal", X, optimizer=optax.sgd(1e4), max_steps=5, trace=True, throw=False)
    figure = jm.plot.convergence(fit)
    figure.savefig(io.BytesIO())
    assert "NOT_CONVERGED" in figure.legends[0].texts[0].get_text()


@pytest.mark.parametrize("x", [[3, 5, 9], [0, 0, 0]])
def test_likelihood_curve(x):
    rate, loglik = jm.plot.likelihood(jm.fit("poisson", x)).axes[0].lines[0].get_data()
    expected = stats.poisson.logpmf(np.array(x)[:, None], rate).sum(0)
    assert_allclose(loglik, np.where(np.isfinite(expected), expected, np.nan), atol=1e-12)
    assert rate.min() <= np.mean(x) < rate.max()


def test_likelihood_contours_and_path():
    fit = descent()
    [ax] = jm.plot.likelihood(fit).axes
    assert_allclose(ax.lines[0].get_data(), list(fit.trace.params.values()))
    contours = ax.collections[0]
    for level, path in list(zip(contours.levels, contours.get_paths(), strict=True))[:3]:
        loglik = stats.norm.logpdf(X[:, None], *path.vertices.T).sum(0)
        assert np.median(fit.loglik - loglik) == pytest.approx(level, rel=0.02)


def test_density_over_weighted_data():
    weights = np.arange(1, 31)
    fit = jm.fit("normal", X, weights=weights)
    [ax] = jm.plot.fit(fit).axes
    x, density = ax.lines[0].get_data()
    assert_allclose(density, stats.norm.pdf(x, *fit.params.values()))
    first = ax.patches[0]
    share = weights[first.get_x() + first.get_width() > X].sum() / weights.sum()
    assert first.get_height() * first.get_width() == pytest.approx(share)


def test_mass_is_averaged_over_unequal_trials():
    trials = np.array([2, 5, 9])
    fit = jm.fit("binomial", [0, 2, 6], fixed={"trials": trials})
    k, mass = jm.plot.fit(fit).axes[0].lines[0].get_data()
    assert_allclose(mass, stats.binom.pmf(k, trials[:, None], 0.5).mean(0))


def heights_at(line, x):
    """Of a curve with steps, just after each x."""
    return np.interp(np.add(x, 1e-12), *line.get_data())


def test_right_censored_data_is_kaplan_and_meiers_curve():
    failed = np.arange(30) % 3 > 0
    fit = jm.fit("exponential", jm.Censored.right(X, failed))
    steps, curve = jm.plot.fit(fit).axes[0].lines
    peer = stats.ecdf(stats.CensoredData.right_censored(X, ~failed)).sf
    assert_allclose(heights_at(steps, X), peer.evaluate(X), atol=1e-9)
    assert_allclose(curve.get_ydata(), np.exp(-fit.params["rate"] * curve.get_xdata()))


@pytest.mark.parametrize(
    ("lower", "upper", "window", "expected"),
    [
        # At risk: 2 at time 1, then 3 at time 2.
        ([1, 2, 3, 3], [1, 2, np.inf, 3], ([0, 0, 1.5, 1.5], [np.inf] * 4), [1 / 2, 1 / 3, 1 / 6]),
        # The same backwards: 1 of 3 is at 3, and 1 of the 3 that could be 2 is.
        ([1, 1, 2, 3], [1, 1, 2, 3], ([0] * 4, [2.5, 9, 9, 9]), [5 / 9, 1 / 3, 0]),
        # p1 p2² p3 (p1 + p2) is highest at 4/15, 8/15 and 1/5.
        ([1, 2, 2, 3, 0], [1, 2, 2, 3, 2], None, [11 / 15, 1 / 5, 0]),
    ],
)
def test_the_nonparametric_curve_by_hand(lower, upper, window, expected):
    window = window and tuple(np.array(window, float))
    sample = Sample(np.array(lower, float), np.ones(len(lower)), {}, np.array(upper, float), window)
    x, heights, *_ = survival.estimate(sample)
    assert_allclose(heights[np.isin(x, [1, 2, 3])], expected, atol=1e-6)


def test_bins_are_bars():
    [ax] = jm.plot.fit(jm.fit("exponential", jm.Binned([-np.inf, 1, 4, np.inf], [5, 3, 2]))).axes
    bars = [(bar.get_x(), bar.get_width(), bar.get_height()) for bar in ax.patches]
    assert_allclose(bars, [(0, 1, 0.5), (1, 3, 0.1)])
    assert "2 in open bins" in ax.get_xlabel()


def test_a_truncated_density_is_conditional_on_its_window():
    fit = jm.fit("exponential", X + 3, truncate=(3, None))
    x, density = jm.plot.fit(fit).axes[0].lines[0].get_data()
    assert_allclose(density, stats.expon.pdf(x, 3, X.mean()), rtol=1e-6)


def test_a_mixture_shows_its_components():
    fit = jm.fit(jm.mixture("normal", 2), [0, 1, 2, 3, 50, 52, 54])
    whole, *components = jm.plot.fit(fit).axes[0].lines
    x = whole.get_xdata()
    terms = [
        4 / 7 * stats.norm.pdf(x, 1.5, 1.25**0.5),
        3 / 7 * stats.norm.pdf(x, 52, (8 / 3) ** 0.5),
    ]
    assert_allclose([line.get_ydata() for line in components], terms, atol=1e-7)
    assert_allclose(whole.get_ydata(), sum(terms), atol=1e-7)
    weight, loglik = jm.plot.likelihood(fit, params="weight[0]").axes[0].lines[0].get_data()
    inside = (weight > 0.01) & (weight < 0.99)
    change = 4 * np.log(weight[inside] * 7 / 4) + 3 * np.log((1 - weight[inside]) * 7 / 3)
    assert_allclose(loglik[inside], fit.loglik + change)


def test_diagnostics():
    fit = jm.fit("normal", X)
    peer, shares = stats.norm(*fit.params.values()), (np.arange(30) + 0.5) / 30
    _, cdf, qq, pp = jm.plot.diagnostics(fit).axes
    assert_allclose(cdf.lines[0].get_data(), [np.sort(X), np.arange(1, 31) / 30])
    assert_allclose(qq.lines[0].get_data(), [peer.ppf(shares), np.sort(X)], atol=1e-3)
    assert_allclose(pp.lines[0].get_data(), [peer.cdf(np.sort(X)), shares])
    band = qq.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(peer.ppf(0.975 ** (1 / 30)), abs=1e-3)


def test_a_profile_curve():
    mean, deviance = jm.plot.profile(jm.fit("normal", X), params="loc").axes[0].lines[0].get_data()
    assert_allclose(deviance, 30 * np.log1p((mean - X.mean()) ** 2 / X.var()), atol=1e-5)


def test_a_comparison_has_a_curve_for_each_model():
    table = jm.compare(X, ["normal", "exponential"])
    [ax] = jm.plot.comparison(table).axes
    peers = {"normal": stats.norm(X.mean(), X.std()), "exponential": stats.expon(0, X.mean())}
    for row, line, text in zip(table, ax.lines, ax.get_legend().texts[1:], strict=True):
        assert_allclose(line.get_ydata(), peers[row.name].pdf(line.get_xdata()))
        assert text.get_text().startswith(row.name)


def test_a_studys_plots():
    study = jm.simulate("exponential", {"rate": 2}, [10, 30], 200, method=None)
    [ax] = jm.plot.sampling(study).axes
    heights, edges, _ = ax.patches[1].get_data()
    assert_allclose(heights, np.histogram(study.fits.params["rate"][1], edges, density=True)[0])
    [ax] = jm.plot.error(study).axes
    assert_allclose(ax.lines[0].get_ydata().astype(float), study.rmse["rate"].value)
    assert_allclose(ax.lines[-1].get_ydata(), 2 / np.sqrt([10, 30]))


def test_a_custom_model_of_one_variable():
    model = jm.Model(lambda p, x: norm.logpdf(x, p["$^$"], 3), {"$^$": jm.real()}, name="$_$")
    fit = jm.fit(model, X, trace=True)
    x, density = jm.plot.fit(fit).axes[0].lines[0].get_data()
    assert_allclose(density, stats.norm.pdf(x, X.mean(), 3), rtol=1e-6)
    for plot in (jm.plot.fit, jm.plot.likelihood, jm.plot.convergence):
        plot(fit).savefig(io.BytesIO())


def test_the_callers_axes_are_used():
    figure, axes = plt.subplots(2, 3)
    fit = descent()
    assert jm.plot.convergence(fit, ax=axes[:, :2]) is figure
    assert jm.plot.likelihood(fit, ax=axes[0, 2]) is figure
    assert jm.plot.fit(fit, ax=axes[1, 2]) is figure
    assert all(ax.lines for ax in axes.flat)
    assert len(plt.get_fignums()) == 1


def test_refusals():
    with pytest.raises(ValueError, match="trace=True"):
        jm.plot.convergence(jm.fit("normal", X))
    with pytest.raises(ValueError, match=r"fits\[0\]"):
        jm.plot.fit(jm.fit_many("poisson", [[1, 2], [3, 4]]))
    with pytest.raises(ValueError, match="no estimates to plot. NO_MAXIMUM"):
        jm.plot.likelihood(jm.fit("normal", [1, 1], throw=False))
