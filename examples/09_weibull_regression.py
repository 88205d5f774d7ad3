"""How much does heat shorten life? A Weibull regression where cool units outlast the test."""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxmle as jm


def weibull_regression(params, data):
    own = {
        "shape": params["shape"],
        "scale": jnp.exp(params["base"] + params["per_degree"] * data["celsius"]),
    }
    weibull, hours = jm.families.weibull, data["hours"]
    return jnp.where(data["failed"], weibull.logpdf(hours, **own), weibull.logsf(hours, **own))


rng = np.random.default_rng(0)
celsius = rng.uniform(60, 140, 150)
life = np.exp(11 - 0.035 * celsius) * rng.weibull(1.8, 150)
hours, failed = np.minimum(life, 3000), life < 3000

params = {"base": jm.real(), "per_degree": jm.real(), "shape": jm.positive()}
model = jm.Model(weibull_regression, params)
fit = jm.fit(model, {"celsius": celsius, "hours": hours, "failed": failed})
print(fit)

grid = np.linspace(60, 140, 30)
log_median, _, band = fit.derive(
    lambda p: p["base"] + p["per_degree"] * grid + np.log(np.log(2)) / p["shape"], method="wald"
)
figure, ax = plt.subplots(layout="constrained")
ax.plot(celsius[failed], hours[failed], ".", label="failed")
ax.plot(celsius[~failed], hours[~failed], "^", markersize=4, label="still running")
ax.plot(grid, np.exp(log_median), "k", label="median life, with its 95% interval")
ax.fill_between(grid, *np.exp(band), color="k", alpha=0.15, linewidth=0)
ax.set(xlabel="temperature, °C", ylabel="hours", yscale="log")
ax.legend()
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/weibull_regression.png")
print("Saved plots/weibull_regression.png\n")
