"""The six textbook estimators, each found by gradient descent and set beside its formula."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxmle as jm

rng = np.random.default_rng(0)
n = 501

# family: (data, fixed values, the summary statistics that should maximise the likelihood)
cases = {
    "exponential": (rng.exponential(1 / 0.7, n), {}, lambda x: [1 / x.mean()]),
    "normal": (rng.normal(10, 2, n), {}, lambda x: [x.mean(), x.std()]),
    "binomial": (rng.binomial(100, 0.6, n), {"trials": 100}, lambda x: [x.mean() / 100]),
    "laplace": (rng.laplace(-3, 2, n), {}, lambda x: [np.median(x), abs(x - np.median(x)).mean()]),
    "poisson": (rng.poisson(4.5, n), {}, lambda x: [x.mean()]),
    "uniform": (rng.uniform(2, 5, n), {}, lambda x: [x.min(), x.max()]),
}

figure, axes = plt.subplots(6, 3, figsize=(13, 19), layout="constrained")
print(f"{'family':13}{'parameter':11}{'adam':>12}{'formula':>12}{'steps':>7}  status")
for (family, (x, fixed, statistics)), row in zip(cases.items(), axes, strict=True):
    fit = jm.fit(family, x, fixed=fixed, optimizer=optax.adam(0.05), trace=True)
    formulas = statistics(x)
    for name, formula in zip(fit.free, formulas, strict=True):
        estimate = fit.params[name]
        print(f"{family:13}{name:11}{estimate:12.6f}{formula:12.6f}{fit.steps:7}  {fit.status}")
        error = abs(fit.trace.params[name] - formula)
        row[2].semilogy(np.where(error > 0, error, np.nan), label=name)
    jm.plot.fit(fit, ax=row[0])
    jm.plot.likelihood(fit, ax=row[1])
    row[2].set(title=f"{family}: distance from the formula", xlabel="step")
    row[2].spines[["top", "right"]].set_visible(False)
    row[2].legend()

Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/six_families.png")
print("Saved plots/six_families.png\n")
