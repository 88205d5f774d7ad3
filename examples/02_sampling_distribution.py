"""Simulate 10,000 datasets, fit them all under jax.vmap, and see how the estimates scatter."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxmle as jm

jax.config.update("jax_enable_x64", True)  # jaxmle needs this under your own jit or vmap

truth, n = {"shape": 1.7, "scale": 3.0}, 50


def simulate_and_fit(key):
    x = jax.random.weibull_min(key, truth["scale"], truth["shape"], (n,))
    return jm.fit("weibull", x, optimizer=optax.adam(0.05), max_steps=500, trace=True)


fits = jax.jit(jax.vmap(simulate_and_fit))(jax.random.split(jax.random.key(0), 10_000))
print(fits)

figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (name, true) in zip(axes, truth.items(), strict=True):
    estimates, se = np.asarray(fits.params[name]), np.mean(fits.se[name])
    print(
        f"{name}: truth {true}, mean estimate {estimates.mean():.3f}, "
        f"standard deviation {estimates.std():.3f}, mean standard error {se:.3f}"
    )
    grid = np.linspace(true - 4 * se, true + 4 * se, 200)
    theory = np.exp(-(((grid - true) / se) ** 2) / 2) / (se * np.sqrt(2 * np.pi))
    ax.hist(estimates, bins=60, density=True, color="0.8", label="10,000 estimates")
    ax.plot(grid, theory, label="large-sample normal")
    ax.axvline(true, color="0.2", linestyle="--", label="truth")
    ax.set(title=f"Weibull {name} from {n} observations", xlabel="estimate", ylabel="density")
    ax.legend()

Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/sampling_distribution.png")
jm.plot.convergence(fits, labels=["adam"]).savefig("plots/batch_convergence.png")
print("Saved plots/sampling_distribution.png and plots/batch_convergence.png\n")
