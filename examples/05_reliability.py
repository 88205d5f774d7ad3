"""A reliability study: pumps join it at different ages, and most still run when it ends."""

from pathlib import Path

import numpy as np

import jaxmle as jm

rng = np.random.default_rng(0)
life = 9000 * rng.weibull(2.2, 600)  # hours
entry = rng.uniform(0, 6000, 600) * (rng.random(600) < 0.7)
# A pump that failed before the study began is in no record.
life, entry = life[life > entry], entry[life > entry]
end = entry + 4000
hours, failed = np.minimum(life, end), life <= end

fit = jm.fit("weibull", jm.Censored.right(hours, failed), truncate=(entry, None))
print(fit)
naive = jm.fit("weibull", hours[failed])
print(f"Median life: {9000 * np.log(2) ** (1 / 2.2):.0f} hours in truth, ", end="")
print(f"{fit.quantile(0.5):.0f} fitted, {naive.quantile(0.5):.0f} from the failures alone")

figure = jm.plot.fit(fit)
figure.axes[0].set_xlabel("age, hours")
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/reliability.png")
print("Saved plots/reliability.png\n")
