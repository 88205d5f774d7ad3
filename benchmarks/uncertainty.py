"""The bootstrap, the test of fit and profile intervals, beside scipy and iminuit.

    python benchmarks/uncertainty.py [--size 250] [--seed 0]

Each is timed warm, from a finished Weibull fit, and the answers are compared.
"""

import argparse

import iminuit
import jax
import numpy as np
from many_datasets import scipy_weibull, seconds, warm_seconds
from scipy import stats

import jaxmle as jm


def race(title, ours, peer, rounds):
    """Returns both answers. A slow peer is timed in one round."""
    first, answers = seconds(lambda _: ours(), None), [ours()]
    times = [[seconds(lambda _: answers.append(peer()), None)]]
    times = [
        [
            warm_seconds(lambda _: ours(), None),
            seconds(lambda _: peer(), None) if rounds > 9 else times[0][0],
        ]
        for _ in range(rounds)
    ]
    mine, theirs = np.median(times, axis=0)
    print(
        f"{title:36}{first:15.1f}{1e3 * mine:11.2f}{1e3 * theirs:11.2f}{theirs / mine:8.1f}",
        flush=True,
    )
    return answers


def minimised(x):
    """With the logs taken once, which makes iminuit several times as fast as scipy's density."""
    logs = np.log(x)

    def loss(shape, scale):
        z = shape * (logs - np.log(scale))
        return np.exp(z).sum() - z.sum() - len(z) * np.log(shape)

    minuit = iminuit.Minuit(loss, shape=1.0, scale=x.mean())
    minuit.errordef, minuit.limits = iminuit.Minuit.LIKELIHOOD, (0, None)
    return minuit.migrad()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    x = 3 * np.random.default_rng(args.seed).weibull(1.7, args.size)
    fit, minuit = jm.fit("weibull", x), minimised(x)
    errors = np.array(list(fit.se.values()))[:, None]
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, n = {args.size}")
    print(f"{'':36}{'first call, s':>15}{'warm, ms':>11}{'peer, ms':>11}{'ratio':>8}")

    def by_minos():
        found = minuit.minos(cl=0.95)
        return [
            [found.values[k] + found.merrors[k].lower, found.values[k] + found.merrors[k].upper]
            for k in fit.free
        ]

    ours, theirs = race(
        "profile intervals; iminuit's MINOS", lambda: list(fit.confint().values()), by_minos, 101
    )
    assert (abs(np.subtract(ours, theirs)) < 0.03 * errors).all(), (ours, theirs)

    ours, theirs = race(
        "2,000 resamples and BCa; scipy",
        lambda: list(fit.bootstrap(2000).confint().values()),
        lambda: (
            stats.bootstrap(
                [x], scipy_weibull, n_resamples=2000, vectorized=False, rng=0
            ).confidence_interval
        ),
        9,
    )
    assert (abs(ours - np.transpose(theirs)) < 0.35 * errors).all(), (ours, theirs)

    ours, theirs = race(
        "999-replicate test of fit; scipy",
        fit.goodness_of_fit,
        lambda: stats.goodness_of_fit(
            stats.weibull_min, x, known_params={"loc": 0}, n_mc_samples=999, rng=0
        ),
        9,
    )
    assert abs(ours.statistic - theirs.statistic) < 1e-3, (ours, theirs.statistic)
    assert abs(ours.pvalue - theirs.pvalue) < 0.08, (ours, theirs.pvalue)


if __name__ == "__main__":
    main()
