"""The lengths of fish from three year classes, with no record of which is which."""

from pathlib import Path

import numpy as np

import jaxmle as jm

rng = np.random.default_rng(0)
year = rng.choice(3, 800, p=[0.5, 0.3, 0.2])
lengths = rng.normal(np.array([12, 21, 29])[year], np.array([1.8, 2.4, 3.0])[year])  # cm

fits = {k: jm.fit(jm.mixture("normal", k), lengths) for k in (2, 3)}
for k, fit in fits.items():
    print(f"{k} components: BIC {fit.bic:.1f}")
best = min(fits.values(), key=lambda fit: fit.bic)
print(best)

figure = jm.plot.fit(best)
figure.axes[0].set_xlabel("length, cm")
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/mixture.png")
print("Saved plots/mixture.png\n")
