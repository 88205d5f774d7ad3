"""The bootstrap, the test of fit and profile intervals, beside scipy and iminuit.

    python benchmarks/uncertainty.py [--size 250] [--seed 0]

Each is timed warm, from a finished Weibull fit, and the answers are compared.
"""

import argparse
import time

import jax
import numpy as np
from iminuit import Minuit, cost
from scipy import stats
from timing import seconds, warm_seconds

import jaxmle as jm


def scipy_weibull(x):
    return stats.weibull_min.fit(x, floc=0)[::2]


def race(title, ours, peer, is_slow=True):
    """Returns both answers. A slow peer is timed only once."""
    first, start = seconds(lambda _: ours(), None), time.perf_counter()
    answers, once = [peer()], time.perf_counter() - start
    rounds = [
        [
            warm_seconds(lambda _: ours(), None),
            once if is_slow else warm_seconds(lambda _: peer(), None),
        ]
        for _ in range(9 if is_slow else 201)
    ]
    mine, theirs = np.median(rounds, axis=0)
    print(f"{title:46}{first:15.1f}{1e3 * mine:11.2f}{1e3 * theirs:11.2f}{theirs / mine:8.1f}")
    return ours(), *answers


def usual_loss(x):
    return cost.UnbinnedNLL(
        x, lambda x, shape, scale: stats.weibull_min.logpdf(x, shape, 0, scale), log=True
    )


def tuned_loss(x):
    """By hand, with the logs taken once and the constants dropped."""
    logs = np.log(x)

    def loss(shape, scale):
        z = shape * (logs - np.log(scale))
        return 2 * (np.exp(z).sum() - z.sum() - len(z) * np.log(shape))

    return loss


def minos(loss, scale):
    """A function that gives the 95% intervals, from a finished fit."""
    minuit = Minuit(loss, shape=1.0, scale=scale)
    minuit.limits = (0, None)
    minuit.migrad()

    def intervals():
        errors = minuit.minos(cl=0.95).merrors
        return [
            [minuit.values[k] + errors[k].lower, minuit.values[k] + errors[k].upper] for k in errors
        ]

    return intervals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    x = 3 * np.random.default_rng(args.seed).weibull(1.7, args.size)
    fit = jm.fit("weibull", x)
    errors = np.array(list(fit.se.values()))[:, None]
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, n = {args.size}")
    print(f"{'':46}{'first call, s':>15}{'warm, ms':>11}{'peer, ms':>11}{'ratio':>8}")

    for name, loss in [("scipy's density", usual_loss), ("a tuned loss", tuned_loss)]:
        ours, theirs = race(
            f"profile intervals; MINOS on {name}",
            lambda: list(fit.confint().values()),
            minos(loss(x), x.mean()),
            is_slow=False,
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
    )
    assert (abs(ours - np.transpose(theirs)) < 0.35 * errors).all(), (ours, theirs)

    ours, theirs = race(
        "999-replicate test of fit; scipy",
        fit.goodness_of_fit,
        lambda: stats.goodness_of_fit(
            stats.weibull_min, x, known_params={"loc": 0}, n_mc_samples=999, rng=0
        ),
    )
    assert abs(ours.statistic - theirs.statistic) < 1e-3, (ours, theirs.statistic)
    assert abs(ours.pvalue - theirs.pvalue) < 0.08, (ours, theirs.pvalue)


if __name__ == "__main__":
    main()
