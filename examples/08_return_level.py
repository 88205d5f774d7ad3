"""Sixty years of annual floods: which model, does it fit, and how high is the 100-year flood?"""

from pathlib import Path

import numpy as np

import jaxmle as jm

floods = np.random.default_rng(3).gumbel(2400, 450, 60)  # m³/s

table = jm.compare(floods, ["gumbel", "lognormal", "normal"])
fit = table["gumbel"].fit
print(table, fit, fit.goodness_of_fit(), sep="\n\n")
level, _, (low, high) = fit.derive_quantile(0.99)
print(f"\n100-year flood: {level:.0f}, from {low:.0f} to {high:.0f}")

Path("plots").mkdir(exist_ok=True)
jm.plot.comparison(table).savefig("plots/flood_models.png")
jm.plot.diagnostics(fit).savefig("plots/flood_diagnostics.png")
print("Saved plots/flood_models.png and plots/flood_diagnostics.png\n")
