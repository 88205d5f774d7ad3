"""Each family's scipy equivalent and usual parameters, for the sweep and the conformance tests."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats


class Entry(NamedTuple):
    distribution: stats.rv_continuous | stats.rv_discrete
    arguments: Callable
    """scipy's arguments, from jaxmle's parameters."""
    ranges: dict
    """The usual (low, high) of each parameter, for data in units of about 1."""
    powers: dict | None = None
    """The power of the data's unit that each parameter has. None: the data has no unit."""

    def scipy(self, params):
        return self.distribution(*self.arguments(**params))

    def log_prob(self, params, x):
        discrete = isinstance(self.distribution, stats.rv_discrete)
        method = self.distribution.logpmf if discrete else self.distribution.logpdf
        return method(x, *self.arguments(**params))

    def draw_params(self, rng):
        params = {
            name: np.exp(rng.uniform(*np.log(ends))) if ends[0] > 0 else rng.uniform(*ends)
            for name, ends in self.ranges.items()
        }
        return params | ({"trials": round(params["trials"])} if "trials" in params else {})

    def in_units(self, params, unit):
        """The parameters for the data multiplied by `unit`."""
        if "mu" in params:
            return params | {"mu": params["mu"] + np.log(unit)}
        return {name: value * unit ** self.powers.get(name, 0) for name, value in params.items()}


ONE, TRIALS = (0.5, 2), (2, 200)
LOC_SCALE, BOTH = {"loc": (-20, 20), "scale": ONE}, {"loc": 1, "scale": 1}
SCALE, RATE = {"scale": 1}, {"rate": -1}


def located(distribution):
    return Entry(distribution, lambda loc, scale: (loc, scale), LOC_SCALE, BOTH)


def scaled(distribution):
    return Entry(distribution, lambda scale: (0, scale), {"scale": ONE}, SCALE)


def shaped(distribution, shapes):
    ranges = {"shape": shapes, "scale": ONE}
    return Entry(distribution, lambda shape, scale: (shape, 0, scale), ranges, SCALE)


CATALOGUE = {
    "beta": Entry(stats.beta, lambda a, b: (a, b), {"a": (0.4, 100), "b": (0.4, 100)}),
    "beta_binomial": Entry(
        stats.betabinom,
        lambda a, b, trials: (trials, a, b),
        {"a": (0.3, 30), "b": (0.3, 30), "trials": TRIALS},
    ),
    "binomial": Entry(
        stats.binom, lambda p, trials: (trials, p), {"p": (0.01, 0.99), "trials": TRIALS}
    ),
    "burr": Entry(
        stats.burr12,
        lambda c, k, scale: (c, k, 0, scale),
        {"c": (0.5, 10), "k": (0.2, 10), "scale": ONE},
        SCALE,
    ),
    "cauchy": located(stats.cauchy),
    "exponential": Entry(stats.expon, lambda rate: (0, 1 / rate), {"rate": ONE}, RATE),
    "gamma": Entry(
        stats.gamma,
        lambda shape, rate: (shape, 0, 1 / rate),
        {"shape": (0.1, 1000), "rate": ONE},
        RATE,
    ),
    "geometric": Entry(stats.geom, lambda p: (p, -1), {"p": (0.001, 0.95)}),
    "gev": Entry(
        stats.genextreme,
        lambda loc, scale, shape: (-shape, loc, scale),
        LOC_SCALE | {"shape": (-0.6, 1)},
        BOTH,
    ),
    "gompertz": Entry(
        stats.gompertz,
        lambda shape, rate: (rate / shape, 0, 1 / shape),
        {"shape": ONE, "rate": (1e-5, 10)},
        {"shape": -1, "rate": -1},
    ),
    "gpd": shaped(stats.genpareto, (-0.6, 1.5)),
    "gumbel": located(stats.gumbel_r),
    "half_normal": scaled(stats.halfnorm),
    "inverse_gamma": shaped(stats.invgamma, (0.3, 300)),
    "inverse_gaussian": Entry(
        stats.invgauss,
        lambda mean, shape: (mean / shape, 0, shape),
        {"mean": ONE, "shape": (0.03, 300)},
        {"mean": 1, "shape": 1},
    ),
    "laplace": located(stats.laplace),
    "logistic": located(stats.logistic),
    "loglogistic": shaped(stats.fisk, (0.3, 30)),
    "lognormal": Entry(
        stats.lognorm,
        lambda mu, sigma: (sigma, 0, np.exp(mu)),
        {"mu": (-1, 1), "sigma": (0.02, 4)},
        {},
    ),
    "lomax": shaped(stats.lomax, (0.3, 30)),
    "negative_binomial": Entry(
        stats.nbinom,
        lambda mean, size: (size, size / (size + mean)),
        {"mean": (0.2, 1000), "size": (0.1, 100)},
    ),
    "normal": located(stats.norm),
    "pareto": shaped(stats.pareto, (0.3, 30)),
    "poisson": Entry(stats.poisson, lambda rate: (rate,), {"rate": (0.05, 10_000)}),
    "rayleigh": scaled(stats.rayleigh),
    "skew_normal": Entry(
        stats.skewnorm,
        lambda loc, scale, shape: (shape, loc, scale),
        LOC_SCALE | {"shape": (-8, 8)},
        BOTH,
    ),
    "student_t": Entry(
        stats.t, lambda df, loc, scale: (df, loc, scale), {"df": (0.8, 50)} | LOC_SCALE, BOTH
    ),
    "uniform": Entry(
        stats.uniform,
        lambda low, high: (low, high - low),
        {"low": (-20, 0), "high": (0.5, 20)},
        {"low": 1, "high": 1},
    ),
    "von_mises": Entry(
        stats.vonmises,
        lambda loc, concentration: (concentration, loc),
        {"loc": (-np.pi, np.pi), "concentration": (0.1, 1000)},
    ),
    "weibull": shaped(stats.weibull_min, (0.2, 50)),
}
