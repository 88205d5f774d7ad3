"""Why we take logs: a product of densities is a tiny spike, and its log is a smooth hill."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxmle as jm

true_rate = 0.7
x = np.random.RandomState(1).exponential(1 / true_rate, 100)
fit = jm.fit("exponential", x)
best = fit.params["rate"]
print(fit)


def log_density(rate, x):
    return np.log(rate) - rate * x


values, rates = np.linspace(0, 7, 200), np.linspace(0.05, 2, 400)
surface = log_density(rates, values[:, None])
loglik = log_density(rates, x[:, None]).sum(axis=0)
figure, axes = plt.subplot_mosaic("AA;BC;DE", figsize=(11, 11), layout="constrained")

axes["A"].plot(values, np.exp(log_density(true_rate, values)), label="density, rate 0.7")
axes["A"].plot(x, np.zeros_like(x), "|", color="0.2", markersize=14, label="100 observations")
axes["A"].set(title="1. The true density and the data", xlabel="x", ylabel="density")
axes["A"].legend()

for ax, heights, name, title in [
    (axes["B"], np.exp(surface), "density", "2. Each observation is a line across the density"),
    (axes["C"], surface, "log density", "3. The same in logs"),
]:
    figure.colorbar(ax.contourf(rates, values, heights, 20), label=name)
    ax.hlines(x, rates[0], rates[-1], color="white", linewidth=0.4, alpha=0.7)
    ax.set(title=title, xlabel="rate", ylabel="x")

for ax, heights, name, title in [
    (axes["D"], np.exp(loglik), "likelihood", "4. Multiply the lines: a tiny spike"),
    (axes["E"], loglik, "log likelihood", "5. Add their logs: a slope to climb from anywhere"),
]:
    ax.plot(rates, heights)
    ax.axvline(best, color="C1", linestyle="--", label=f"fitted rate {best:.3f}")
    ax.set(xlabel="rate", ylabel=name)
    ax.set_title(title, y=1.05)
    ax.legend()

Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/why_logs.png")
print("Saved plots/why_logs.png\n")
