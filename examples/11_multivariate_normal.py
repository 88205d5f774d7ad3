"""A mean and a covariance matrix by Newton's method, checked against their closed form."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import multivariate_normal

import jaxmle as jm

model = jm.Model(
    lambda params, x: multivariate_normal.logpdf(x, params["mean"], params["cov"]),
    {"mean": jm.real(2), "cov": jm.covariance(2)},
    name="multivariate normal",
)
x = np.random.default_rng(0).multivariate_normal([170, 70], [[80, 55], [55, 120]], 300)
fit = jm.fit(model, x)
print(fit)
np.testing.assert_allclose(fit.params["mean"], x.mean(axis=0))
np.testing.assert_allclose(fit.params["cov"], np.cov(x.T, bias=True))
print("The estimates equal the sample's mean and covariance.")

angles = np.linspace(0, 2 * np.pi, 200)
circle = np.sqrt(-2 * np.log(0.05)) * np.array([np.cos(angles), np.sin(angles)])
ellipse = fit.params["mean"][:, None] + np.linalg.cholesky(fit.params["cov"]) @ circle
figure, ax = plt.subplots(layout="constrained")
ax.plot(*x.T, ".", label="data")
ax.plot(*ellipse, "k", label="95% of the fitted distribution")
ax.set(xlabel="height, cm", ylabel="weight, kg")
ax.legend()
Path("plots").mkdir(exist_ok=True)
figure.savefig("plots/multivariate_normal.png")
print("Saved plots/multivariate_normal.png\n")
