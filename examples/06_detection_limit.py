"""Concentrations from two laboratories, each of which reports "below the limit" for some."""

from pathlib import Path

import numpy as np

import jaxmle as jm

rng = np.random.default_rng(0)
concentration = rng.lognormal(mean=0.0, sigma=0.8, size=1000)  # µg/l
limit = rng.choice([1.0, 2.0], 1000)
detected = concentration > limit
reported = np.where(detected, concentration, limit)

fit = jm.fit("lognormal", jm.Censored.left(reported, detected))
print(fit)
# The usual shortcut biases the estimates, however many samples there are.
halved = jm.fit("lognormal", np.where(detected, reported, limit / 2))
print(f"sigma: 0.8 in truth, {fit.params['sigma']:.3f} fitted, ", end="")
print(f"{halved.params['sigma']:.3f} with half the limit in place of each non-detect")

figure = jm.plot.fit(fit)
figure.axes[0].set_xlabel("concentration, µg/l")
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/detection_limit.png")
print("Saved plots/detection_limit.png\n")
