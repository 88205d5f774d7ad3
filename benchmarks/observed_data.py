"""Right-censored fits beside scipy, surpyval and lifelines, and a mixture beside scikit-learn.

    python benchmarks/observed_data.py [--sizes 200 200000] [--mixture-size 10000] [--seed 0]

Every fitter is timed warm, from NumPy arrays to estimates. scipy's densities then score each
answer, and ours must be at least as high as any.
"""

import argparse

import jax
import lifelines
import numpy as np
import surpyval
from scipy import special, stats
from sklearn.mixture import GaussianMixture
from timing import seconds, warm_seconds

import jaxmle as jm


def race(title, fitters, data, loglik):
    """The first fitter is ours. A peer that takes over two seconds is timed only once."""
    first = {name: seconds(fit, data) for name, fit in fitters.items()}
    quick = [name for i, name in enumerate(fitters) if not i or first[name] < 2]
    count = 31 if len(np.ravel(data)) < 1000 else 7
    rounds = [[warm_seconds(fitters[name], data) for name in quick] for _ in range(count)]
    warm = first | dict(zip(quick, np.median(rounds, axis=0), strict=True))
    scores = {name: loglik(fit(data)) for name, fit in fitters.items()}
    assert scores["jaxmle"] >= max(scores.values()) - 1e-8, scores

    print(f"\n{title} (our first call: {first['jaxmle']:.1f} s)")
    print(f"{'':28}{'warm, ms':>11}{'ratio':>9}{'log likelihood, less ours':>28}")
    for name, took in warm.items():
        gap = scores[name] - scores["jaxmle"]
        print(f"{name:28}{1e3 * took:11.2f}{took / warm['jaxmle']:9.1f}{gap:28.1e}", flush=True)


def censored(family, n, rng):
    """Each unit has a censoring time of its own, so that no rows repeat. About 40% reach it."""
    peer = {"weibull": stats.weibull_min, "gamma": stats.gamma}[family]
    life, end = (peer(1.7, 0, scale).rvs(n, rng) for scale in (3, 3.8))
    data = times, observed = np.minimum(life, end), life <= end

    def ours(data):
        shape, other = jm.fit(family, jm.Censored.right(*data)).params.values()
        return shape, other if family == "weibull" else 1 / other

    def by_surpyval(data):
        if family == "weibull":
            return surpyval.Weibull.fit(data[0], c=1 - data[1]).params[::-1]
        shape, rate = surpyval.Gamma.fit(data[0], c=1 - data[1]).params
        return shape, 1 / rate

    def by_scipy(data):
        return peer.fit(stats.CensoredData.right_censored(data[0], ~data[1]), floc=0)[::2]

    def loglik(estimates):
        fitted = peer(estimates[0], 0, estimates[1])
        return fitted.logpdf(times[observed]).sum() + fitted.logsf(times[~observed]).sum()

    fitters = {"jaxmle": ours, "scipy": by_scipy, "surpyval": by_surpyval}
    if family == "weibull":  # lifelines has no gamma fitter
        fitters["lifelines"] = lambda data: (
            lifelines.WeibullFitter().fit(*data).params_.values[::-1]
        )
    race(f"{family}, {n:,} rows, {1 - observed.mean():.0%} censored", fitters, data, loglik)


def mixture(n, rng):
    chosen = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    x = rng.normal(np.array([0, 4, 9])[chosen], np.array([1, 1.5, 2])[chosen])
    model = jm.mixture("normal", 3)

    def by_sklearn(x):
        found = GaussianMixture(3, n_init=model.searches, random_state=0).fit(x[:, None])
        return found.weights_, found.means_.ravel(), found.covariances_.ravel() ** 0.5

    def loglik(estimates):
        weight, loc, scale = estimates
        return special.logsumexp(stats.norm.logpdf(x[:, None], loc, scale), 1, weight).sum()

    fitters = {"jaxmle": lambda x: jm.fit(model, x).params.values(), "scikit-learn": by_sklearn}
    race(f"3 normals, {n:,} rows, {model.searches} starts", fitters, x, loglik)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[200, 200_000])
    parser.add_argument("--mixture-size", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for n in args.sizes:
        for family in ("weibull", "gamma"):
            censored(family, n, rng)
    mixture(args.mixture_size, rng)


if __name__ == "__main__":
    main()
