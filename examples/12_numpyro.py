"""A dose-response curve as a NumPyro program, and the dose that affects half."""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import jaxmle as jm


def dose_response(dose, treated, affected=None):
    half_dose = numpyro.sample("half_dose", dist.LogNormal())  # only its support matters
    steepness = numpyro.param("steepness", 1.0)
    with numpyro.plate("groups", len(dose)):
        logits = steepness * jnp.log(dose / half_dose)
        numpyro.sample("affected", dist.Binomial(treated, logits=logits), obs=affected)


dose, treated = 2.0 ** np.arange(8), np.full(8, 30)
affected = np.random.default_rng(0).binomial(treated, 1 / (1 + (12 / dose) ** 1.5))
data = {"dose": dose, "treated": treated, "affected": affected}
fit = jm.fit(jm.from_numpyro(dose_response), data)
print(fit)
half_dose, (low, high) = fit.params["half_dose"], fit.confint()["half_dose"]
print(f"Half are affected at {half_dose:.1f} mg, from {low:.1f} to {high:.1f}")

grid = np.geomspace(1, 128, 100)
figure, ax = plt.subplots(layout="constrained")
ax.plot(dose, affected / treated, "o", label="observed")
ax.plot(grid, 1 / (1 + (half_dose / grid) ** fit.params["steepness"]), "k", label="fitted")
ax.plot([low, high], [0.5, 0.5], "|-", label="95% interval of the half dose")
ax.set(xlabel="dose, mg", ylabel="share affected", xscale="log")
ax.legend()
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/dose_response.png")
print("Saved plots/dose_response.png\n")
