"""Data that drives a family to a limit, past every maximum, or to an extreme, with the answers."""

import numpy as np
from scipy import optimize, stats

N, TRIALS = 300, 10
EVEN = (np.arange(N) + 0.5) / N
NARROW = stats.binom.ppf(EVEN, 4, 0.5) + 3
HEAVY, WAITS = stats.lomax.ppf(EVEN, 3), stats.expon.ppf(EVEN)
POWERS = np.exp(WAITS**1.2)


def weibull(x):
    def score(shape):
        return np.average(np.log(x), weights=x**shape) - 1 / shape - np.log(x).mean()

    shape = optimize.brentq(score, 0.1, 10, xtol=1e-14)
    return stats.weibull_min(shape, 0, np.mean(x**shape) ** (1 / shape))


def half_normal(x, end, side):
    return stats.truncnorm(*sorted([0, side * np.inf]), end, np.mean((x - end) ** 2) ** 0.5)


# For each of a family's limits in order: data, and the best fit in that limit.
LIMITS = {
    "beta_binomial": [
        (NARROW, stats.binom(TRIALS, NARROW.mean() / TRIALS)),
        (TRIALS * (EVEN > 0.7), stats.rv_discrete(values=([0, TRIALS], [0.7, 0.3]))),
    ],
    "burr": [
        (EVEN, weibull(EVEN)),
        (POWERS, stats.pareto(1 / np.log(POWERS / POWERS[0]).mean(), 0, POWERS[0])),
    ],
    "gev": [(-HEAVY, stats.weibull_max(1, -HEAVY[0] + 1e-15, HEAVY.mean() - HEAVY[0]))],
    "gompertz": [(HEAVY, stats.expon(0, HEAVY.mean()))],
    "gpd": [(EVEN**0.7, stats.uniform(0, EVEN[-1] ** 0.7))],
    "lomax": [(EVEN, stats.expon(0, EVEN.mean()))],
    "negative_binomial": [(NARROW, stats.poisson(NARROW.mean()))],
    "skew_normal": [
        (WAITS, half_normal(WAITS, WAITS[0], 1)),
        (-WAITS, half_normal(-WAITS, -WAITS[0], -1)),
    ],
    "student_t": [(EVEN, stats.norm(EVEN.mean(), EVEN.std()))],
}

MOSTLY_ZERO = np.where(EVEN < 0.8, 0, EVEN)
TIES = {
    "cauchy": (MOSTLY_ZERO, "NO_MAXIMUM.* spike on one value"),
    "gev": (MOSTLY_ZERO, "NO_MAXIMUM.* spike on"),
    "gpd": (np.where(EVEN < 0.8, 0, HEAVY), "NO_MAXIMUM.* spike on the zeros"),
    "lomax": (MOSTLY_ZERO, "NO_MAXIMUM.* spike on the zeros"),
    "student_t": (MOSTLY_ZERO, "NO_MAXIMUM.* spike on one value"),
    "von_mises": (2 * np.pi * EVEN, "NOT_IDENTIFIED.* balance exactly"),
}


def nearly_normal(x, name, times_variance):
    """A parameter that is inversely proportional to the variance has its relative error."""
    estimate = times_variance / (x - x[0]).var()
    return x, name, estimate, estimate * np.sqrt(2 / N)


Z = stats.norm.ppf(EVEN)
COUNTS = np.round(1e15 + 1e9 * Z)
EXCESS = COUNTS.var() - 1e15
# Data, a parameter, its estimate and its standard error, by the normal approximation.
EXTREMES = {
    "beta": nearly_normal(0.5 + 1e-7 * Z, "a", 1 / 8),
    "gamma": nearly_normal(1e9 + Z, "shape", 1e18),
    "inverse_gamma": nearly_normal(1e9 + Z, "shape", 1e18),
    "inverse_gaussian": nearly_normal(1e9 + Z, "shape", 1e27),
    "negative_binomial": (
        COUNTS,
        "size",
        1e30 / EXCESS,
        1e30 / EXCESS**2 * COUNTS.var() * np.sqrt(2 / N),
    ),
    "von_mises": nearly_normal(3e-7 * Z, "concentration", 1),
}
