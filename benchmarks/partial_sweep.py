"""Random censored, binned and truncated datasets of every family, compared with scipy.

    python benchmarks/partial_sweep.py [FAMILY ...] [--datasets 96] [--seed 0]

The reference maximises a likelihood made from scipy's densities and tails, by Nelder-Mead from the
true parameters. It prints a Markdown table, and fails if a target is missed.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from catalogue import CATALOGUE
from sweep import COLUMNS, report, search_from

import jaxmle as jm

SCHEMES = ["right", "heavy", "left", "binned", "inspected", "truncated", "entry", "all"]


class Case(NamedTuple):
    scheme: str
    truth: dict
    lower: np.ndarray
    upper: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray
    unit: float


def draw_case(family, scheme, rng):
    entry = CATALOGUE[family.name]
    truth = entry.draw_params(rng)
    if "concentration" in truth:  # above 50, scipy's von Mises cdf is only an approximation
        truth["concentration"] **= 0.4
    peer, n = entry.scipy(truth), round(10 ** rng.uniform(1.2, 2.1))
    first, last = (
        np.r_[-1, 1] * np.inf if family.period is None else truth["loc"] + np.r_[-np.pi, np.pi]
    )
    pool = np.sort(peer.rvs(20_000, rng)).astype(float)
    if family.period is not None:
        pool = np.sort((pool - first) % family.period + first)

    def cut(low, high, size=None):
        return pool[np.int64(rng.uniform(low, high, size) * len(pool))]

    x, low, high = rng.choice(pool, n), np.full(n, first), np.full(n, last)
    if scheme == "heavy":  # 99% or more are still running
        x = rng.choice(pool, 3000, replace=False)
        low, high = np.full(3000, first), np.full(3000, last)
    if scheme in ("truncated", "all"):
        low[:] = cut(0.05, 0.5) - family.discrete
        high[:] = cut(0.8, 0.99) if rng.random() < 0.5 else last
    if scheme == "entry":
        low = cut(0, 0.6, n) - family.discrete
    if scheme in ("truncated", "all", "entry"):
        x = pool[rng.integers(*np.searchsorted(pool, [low, high], "right"))]
    lower, upper = x.copy(), x.copy()
    if scheme in ("right", "heavy", "entry", "all"):
        stop = cut(0.004, 0.01) if scheme == "heavy" else np.maximum(cut(0.3, 1, len(x)), low)
        lower, upper = np.where(x > stop, stop, x), np.where(x > stop, last, x)
    if scheme in ("left", "all"):
        limit = cut(0.1, 0.6)
        lower, upper = np.where(x <= limit, first, lower), np.where(x <= limit, limit, upper)
    if scheme == "binned":
        edges = np.r_[first, np.unique(cut(0.02, 0.98, rng.integers(5, 12))), last]
        index = np.searchsorted(edges, x)
        lower, upper = edges[index - 1], edges[index]
    if scheme == "inspected":
        visits = np.c_[low, np.sort(cut(0, 1, (n, 3))), high]
        index = (visits < x[:, None]).sum(axis=1)
        lower, upper = visits[range(n), index - 1], visits[range(n), index]
    rows, weights = np.unique([lower, upper, low, high], axis=1, return_counts=True)
    unit = 1.0 if entry.powers is None else 10 ** rng.uniform(-8, 8)
    return Case(scheme, truth, *rows, weights, unit)


def log_likelihood(entry, params, lower, upper, low, high, weights):
    """From scipy alone."""
    peer, arguments = entry.distribution, entry.arguments(**params)

    def between(lower, upper):
        below, above = peer.cdf([lower, upper], *arguments), peer.sf([lower, upper], *arguments)
        return np.log(np.where(below[1] < 0.5, below[1] - below[0], above[0] - above[1]))

    exact = lower == upper
    seen = between(np.maximum(lower, low)[~exact], np.minimum(upper, high)[~exact])
    total = weights[exact] @ entry.log_prob(params, lower[exact]) + weights[~exact] @ seen
    windows, index = np.unique(low + 1j * np.minimum(high, 1e150), return_inverse=True)
    windows = between(windows.real, np.where(windows.imag < 1e150, windows.imag, np.inf))
    # Beyond this, scipy's differences of tails are rounding errors.
    return total - weights @ windows[index] if windows.min() > -12 else -np.inf


def reference(family, case):
    entry = CATALOGUE[family.name]
    loglik, interior = search_from(
        family, case.truth, lambda p: log_likelihood(entry, p, *case[2:7])
    )
    return loglik - case.weights @ (case.lower == case.upper) * np.log(case.unit), interior


def fit_rows(fit, family, truth, lower, upper, low, high, weights, unit, **options):
    data, window = jm.Censored(lower * unit, upper * unit), (low * unit, high * unit)
    fixed = {name: truth[name] for name in family.given}
    return fit(family, data, weights=weights, truncate=window, fixed=fixed, **options)


def fit_cases(family, cases):
    """As one stack, padded with rows of zero weight, so that it compiles once."""
    length = max(len(case.weights) for case in cases)
    rows = [np.pad(case[2:7], [(0, 0), (0, length - len(case.weights))]) for case in cases]
    truth = {name: np.array([[case.truth[name]] for case in cases]) for name in family.given}
    units = np.array([[case.unit] for case in cases])
    return fit_rows(jm.fit_many, family, truth, *np.swapaxes(rows, 0, 1), units)


def checked_reference(family, case, status):
    """Nelder-Mead also stops where the data is certain, and in valleys that our search passed."""
    loglik, interior = reference(family, case)
    interior = interior and abs(loglik) > 1e-6
    if interior and status == jm.Status.NO_MAXIMUM:
        interior = fit_rows(jm.fit, family, *case[1:], throw=False).loglik <= loglik + 1e-9
    return loglik, interior


def draw_cases(family, datasets, seed):
    rng = np.random.default_rng([seed, *family.name.encode()])
    return [draw_case(family, SCHEMES[index % len(SCHEMES)], rng) for index in range(datasets)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(CATALOGUE))
    parser.add_argument("--datasets", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(COLUMNS)
    passed = []
    for family in map(jm.families.get, args.families):
        cases = draw_cases(family, args.datasets, args.seed)
        fits = fit_cases(family, cases)
        references = [
            checked_reference(family, *pair) for pair in zip(cases, fits.status, strict=True)
        ]
        passed.append(report(family, fits, references, must_finish=False))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
