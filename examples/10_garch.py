"""GARCH(1, 1): each day's variance follows from the day before, by `lax.scan`."""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import lax
from jax.scipy.stats import norm

import jaxmle as jm


def variances(params, returns):
    def next_day(variance, today):
        return params["omega"] + params["alpha"] * today**2 + params["beta"] * variance, variance

    return lax.scan(next_day, jnp.var(returns), returns)[1]


def garch(params, returns):
    # One total, since the days are not independent and must not be resampled.
    return norm.logpdf(returns, scale=jnp.sqrt(variances(params, returns))).sum()


rng, variance, returns = np.random.default_rng(1), 1e-4, np.empty(1500)
for day in range(len(returns)):
    returns[day] = rng.normal(scale=variance**0.5)
    variance = 4e-6 + 0.12 * returns[day] ** 2 + 0.85 * variance

params = {"omega": jm.positive(), "alpha": jm.interval(0, 1), "beta": jm.interval(0, 1)}
fit = jm.fit(jm.Model(garch, params), returns)
print(fit)

band = 200 * np.sqrt(variances(fit.params, returns))
figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
ax.plot(100 * returns, color="0.6", linewidth=0.5, label="return")
ax.plot(band, "C0", label="two fitted standard deviations")
ax.plot(-band, "C0")
ax.set(xlabel="day", ylabel="%")
figure.legend(loc="outside upper center", ncols=2)
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/garch.png")
print("Saved plots/garch.png\n")
