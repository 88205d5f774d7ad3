"""How often each family's default 95% interval holds the truth, and a test of fit rejects it.

    python benchmarks/calibration.py [FAMILY ...] [--replicates 2000] [--tests 400] [--seed 0]

It prints the rows of a Markdown table, and marks a coverage at n = 200 outside 93.5% to 96.5%.
"""

import argparse

import numpy as np
from catalogue import CATALOGUE

import jaxmle as jm

SIZES, TEST_SIZE, TEST_REPLICATES = [20, 200], 50, 19
TRUTHS = {
    "beta": (2, 5), "beta_binomial": (2, 3, 20), "binomial": (0.3, 20), "burr": (3, 1, 1),
    "cauchy": (0, 1), "exponential": (1,), "gamma": (2.5, 1), "geometric": (0.3,),
    "gev": (0, 1, 0.1), "gompertz": (1, 0.1), "gpd": (1, 0.2), "gumbel": (0, 1),
    "half_normal": (1,), "inverse_gamma": (3, 1), "inverse_gaussian": (1, 2), "laplace": (0, 1),
    "logistic": (0, 1), "loglogistic": (3, 1), "lognormal": (0, 1), "lomax": (1, 2),
    "negative_binomial": (5, 2), "normal": (0, 1), "pareto": (1, 2), "poisson": (4,),
    "rayleigh": (1,), "skew_normal": (0, 1, 3), "student_t": (4, 0, 1), "uniform": (0, 1),
    "von_mises": (0, 2), "weibull": (1.7, 1),
}  # fmt: skip


def rejections(family, truth, count, seed):
    """The share of datasets from the family itself that the default test rejects at 5%."""
    given = {name: truth[name] for name in family.given}
    datasets = (
        CATALOGUE[family.name].scipy(truth).rvs((count, TEST_SIZE), np.random.default_rng(seed))
    )
    fits = (jm.fit(family, x, fixed=given, throw=False) for x in datasets)
    tests = (
        fit.goodness_of_fit(replicates=TEST_REPLICATES, seed=i)
        for i, fit in enumerate(fits)
        if fit.converged
    )
    return np.mean([test.pvalue <= 0.05 for test in tests])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(TRUTHS))
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--tests", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for family in map(jm.families.get, args.families):
        truth = dict(zip([*family.params, *family.given], TRUTHS[family.name], strict=True))
        study = jm.simulate(family, truth, SIZES, args.replicates, args.seed)
        small, large = 100 * np.transpose([share.value for share in study.coverage.values()])
        cells = [
            ", ".join(f"{name} {value:g}" for name, value in truth.items()),
            ", ".join(f"{share:.1f}" for share in small),
            ", ".join(f"{share:.1f}" + " (!)" * (not 93.5 <= share <= 96.5) for share in large),
            f"{100 * (1 - study.fits.converged[0].mean()):.1f}",
            f"{100 * rejections(family, truth, args.tests, args.seed):.1f}",
        ]
        print(f"| `{family.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
