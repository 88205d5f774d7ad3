"""One dataset at a time: small, large, a regression, a whole script and a comparison."""

import subprocess
import sys
import warnings

import jax
import numpy as np
import peers
import statsmodels.api as sm
from scipy import special
from timing import Result, Row, checked, draw, loglik, race, row

import jaxmle as jm

SMALL = {"weibull": 10, "student_t": 10, "gev": 10, "logistic": 1, "gumbel": 1, "gamma": 1 / 8}
LARGE = {"gamma": 1, "normal": 1, "weibull": 2, "logistic": 2, "student_t": 2, "gev": 2}
LEFT_BEHIND = 5  # a peer that takes this many times the fastest one's time skips the next size


def small(name, seed, scale):
    x, _ = draw(name, round(100 * scale), seed)
    yield _race(name, x, {"scipy": peers.in_scipy(name, {})}, SMALL[name])[0]


def large(name, seed, scale):
    others = {"scipy": peers.in_scipy(name, {}), **peers.in_jax(name, {})}
    others |= {"iminuit": minuit} if (minuit := peers.in_minuit(name)) else {}
    for size in (10**6, 10**7):
        x, _ = draw(name, round(size * scale), seed)
        found, results = _race(name, x, others, LARGE[name])
        yield found
        others = {k: others[k] for k in results if results[k].warm < LEFT_BEHIND * found.theirs}


def _race(name, x, others, target):
    results = race({"ours": lambda x: jm.fit(name, x)}, others, x)
    ours = results.pop("ours")
    wrong = checked(name, ours.answer, results, x)
    return row(f"{len(x):,} rows, {name}", ours, results, target, wrong), results


def regression(_, seed, scale):
    def log_prob(params, data):
        eta = data["X"] @ params["beta"]
        return data["y"] * eta - jax.nn.softplus(eta)

    rng = np.random.default_rng(seed)
    X = sm.add_constant(rng.normal(size=(round(100_000 * scale), 19)))
    y = (rng.random(len(X)) < special.expit(X @ rng.normal(0, 0.4, 20))).astype(float)
    model = jm.Model(log_prob, {"beta": jm.real(20)})
    results = race(
        {"ours": lambda data: jm.fit(model, data)},
        {"statsmodels": lambda data: sm.Logit(data["y"], data["X"]).fit(disp=False)},
        {"X": X, "y": y},
    )
    ours, theirs = results.pop("ours"), results["statsmodels"].answer
    np.testing.assert_allclose(ours.answer.params["beta"], theirs.params, 1e-6, 1e-8)
    np.testing.assert_allclose(ours.answer.se["beta"], theirs.bse, 1e-6)
    yield row(f"logistic regression, {len(X):,} by 20", ours, results, 2)


def script(_, seed, scale):
    data = f"import numpy; x = numpy.random.default_rng({seed}).weibull(2, {round(100 * scale)})"

    def running(code):
        return lambda data: float(
            subprocess.check_output([sys.executable, "-c", f"{data}\n{code}"])
        )

    results = race(
        {"ours": running("import jaxmle; print(jaxmle.fit('weibull', x).params['shape'])")},
        {"scipy": running("from scipy import stats; print(stats.weibull_min.fit(x, floc=0)[0])")},
        data,
    )
    ours = results.pop("ours")
    np.testing.assert_allclose(ours.answer, results["scipy"].answer, 1e-3)
    yield row("a whole script", ours, results, 1 / 2.5)._replace(first_call=None)


def comparison(source, seed, scale):
    x, _ = draw(source, round(1000 * scale), seed)
    suited = [
        name
        for name, family in jm.families.BY_NAME.items()
        if not family.discrete and family.period is None and x.max() < family.support[1]
    ]
    fitters = {name: peers.in_scipy(name, {}) for name in suited}

    def loop(x):
        with warnings.catch_warnings(action="ignore"):
            found = {name: fit(x) for name, fit in fitters.items()}
        return found, {name: loglik(name, params, x) for name, params in found.items()}

    results = race({"ours": jm.compare}, {"scipy loop": loop}, x)
    ours, theirs = results.pop("ours"), results["scipy loop"]
    assert {ranked.name for ranked in ours.answer} == set(suited)
    for name, fit, *_ in ours.answer:
        checked(name, fit, {"scipy": Result(theirs.answer[0][name], 0, 0)}, x)
    work = f"compare, {len(suited)} families"
    yield row(work, ours, results, 10)._replace(first_call=None)
    yield Row(f"{work}, cold", ours.first_call, "scipy loop", theirs.first_call, 1 / 10)
