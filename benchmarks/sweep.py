"""Random datasets of every family, fitted with no help and compared with scipy from the truth.

    python benchmarks/sweep.py [FAMILY ...] [--datasets 1000] [--checked 1000] [--seed 0]

Sizes run from 10 to 10,000 and units from 1e-8 to 1e8, and a quarter of the datasets are rounded.
The reference maximises scipy's log density by Nelder-Mead, from the true parameters, on the data
in its original units. It prints a Markdown table, and fails if a target is missed.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from catalogue import CATALOGUE
from scipy import optimize

import jaxmle as jm

COLUMNS = "| family | converged | boundary | none | unfinished | checked | shortfall | denied |\n"
COLUMNS += "|---" * 8 + "|"
SHORTFALL = 1e-6
REACH = 7  # e-folds from the truth, beyond which scipy's densities lose digits


class Case(NamedTuple):
    truth: dict
    x: np.ndarray
    unit: float


def draw_case(family, rng):
    entry = CATALOGUE[family.name]
    truth = entry.draw_params(rng)
    x = entry.scipy(truth).rvs(round(10 ** rng.uniform(1, 4)), rng).astype(float)
    if rng.random() < 0.25 and not family.discrete:
        step = np.ptp(np.quantile(x, [0.25, 0.75])) / rng.choice([3, 10, 30])
        x = np.round(x / step) * step
        low, high = family.support
        if family.open_support:
            x = np.clip(x, low + step / 2, high - step / 2)
    return Case(truth, x, 1.0 if entry.powers is None else 10 ** rng.uniform(-8, 8))


def reference(family, case):
    entry, (x, counts) = CATALOGUE[family.name], np.unique(case.x, return_counts=True)
    loglik, interior = search_from(family, case.truth, lambda p: counts @ entry.log_prob(p, x))
    return loglik - len(case.x) * np.log(case.unit), interior


def search_from(family, truth, loglik):
    """The log likelihood that scipy reaches, and whether that is at an interior maximum.

    A search that heads for a spike, or past a shape of -1, finds no regular maximum: -inf.
    """

    def params(moves):
        moved = dict(truth)
        for (name, limits), move in zip(family.params.items(), moves, strict=True):
            moved[name] = moved[name] * np.exp(move) if limits.low == 0 else moved[name] + move
        return moved

    def loss(moves):
        return np.nan_to_num(-loglik(params(moves)), nan=1e300, posinf=1e300)

    start = np.zeros(len(family.params))
    simplex = np.vstack([start, np.diag(start - 0.1)])
    with np.errstate(all="ignore"):
        found = optimize.minimize(
            loss,
            start,
            method="Nelder-Mead",
            bounds=[(-REACH, REACH) if c.low == 0 else (-100, 100) for c in family.params.values()],
            options={"initial_simplex": simplex, "xatol": 1e-4, "fatol": 1e-8, "maxfev": 2000},
        )
    end = params(found.x)
    spike = "scale" in end and end["scale"] < truth["scale"] * np.exp(1 - REACH)
    if spike or (family.name in ("gev", "gpd") and not -1 < end["shape"] < 4):
        return -np.inf, False
    interior = found.success and found.fun < 1e300 and abs(found.x).max() < REACH - 1
    return -found.fun, interior


def fit_cases(family, cases):
    fixed = {name: np.array([case.truth[name] for case in cases]) for name in family.given}
    return jm.fit_many(family, [case.x * case.unit for case in cases], fixed=fixed)


def sweep(family, datasets, checked, seed):
    rng = np.random.default_rng([seed, *family.name.encode()])
    cases = [draw_case(family, rng) for _ in range(datasets)]
    references = [reference(family, case) for case in cases[:checked]]
    return report(family, fit_cases(family, cases), references)


def report(family, fits, references, must_finish=True):
    """Print a row of the table, and say whether it meets the targets.

    Unless it `must_finish`, a search may be left unfinished where scipy finds no maximum either.
    """
    (best, interior), checked = np.array(references).T, len(references)
    converged, status = fits.converged[:checked], fits.status[:checked]
    shortfall = (best - fits.loglik[:checked])[converged].max()
    denied = np.sum((status == jm.Status.NO_MAXIMUM) & (interior > 0))
    counts = np.bincount(fits.status, minlength=len(jm.Status))
    none = counts[jm.Status.NO_MAXIMUM] + counts[jm.Status.NOT_IDENTIFIED]
    unfinished = counts[jm.Status.NOT_CONVERGED] + counts[jm.Status.INVALID_DATA]
    cells = [*counts[:2], none, unfinished, len(best), f"{max(shortfall, 0):.0e}", denied]
    print(f"| `{family.name}` | {' | '.join(map(str, cells))} |".replace("0e+00", "0"), flush=True)
    if not must_finish:
        unfinished = np.sum((status >= jm.Status.NOT_CONVERGED) & (interior > 0))
    return shortfall <= SHORTFALL and unfinished <= len(fits) / 1000 and not denied


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(CATALOGUE))
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--checked", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(COLUMNS)
    passed = [
        sweep(jm.families.get(name), args.datasets, args.checked, args.seed)
        for name in args.families
    ]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
