"""Five optimisers on one gamma likelihood, from the same start."""

from pathlib import Path

import numpy as np
import optax

import jaxmle as jm

x = np.random.default_rng(0).gamma(2.5, 2.0, 200)
optimizers = {
    "Newton": jm.newton(),
    "L-BFGS": optax.lbfgs(),
    "SGD": optax.sgd(0.1),
    "SGD with momentum": optax.sgd(0.1, momentum=0.8),
    "Adam": optax.adam(0.05),
}
start = {"shape": 1.0, "rate": 1.0}
fits = {
    name: jm.fit("gamma", x, init=start, optimizer=optimizer, trace=True)
    for name, optimizer in optimizers.items()
}

print(f"{'optimiser':18}{'shape':>11}{'rate':>11}{'steps':>7}  status")
for name, fit in fits.items():
    shape, rate = fit.params.values()
    print(f"{name:18}{shape:11.6f}{rate:11.6f}{fit.steps:7}  {fit.status}")

Path("plots").mkdir(exist_ok=True)
jm.plot.convergence(fits).savefig("plots/optimisers.png")
print("Saved plots/optimisers.png\n")
