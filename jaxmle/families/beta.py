from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Positive
from jaxmle.model import Params
from jaxmle.special import Pair, beta_tails, deviance, excess_deviance, log_beta_kernel


class Beta(Positive):
    """Density proportional to x^(a - 1) (1 - x)^(b - 1), for 0 < x < 1."""

    name = "beta"
    params = {"a": positive(), "b": positive()}
    support = (0, 1)

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_beta_kernel(params["a"], params["b"], x, 1 - x) - jnp.log(x) - jnp.log1p(-x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return beta_tails(params["a"], params["b"], x, 1 - x)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.beta(params["a"], params["b"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean, of_x, of_y = _statistics(rows)
        return lambda p: self.log_prob(p, mean) - (p["a"] - 1) * of_x - (p["b"] - 1) * of_y

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean, of_x, of_y = _statistics(rows)
        # With digamma(a) taken as log(a - 1/2), the two geometric means give a and b.
        slack = jnp.abs(mean * jnp.expm1(-of_x) + (1 - mean) * jnp.expm1(-of_y))
        a, b = mean * jnp.exp(-of_x) / (2 * slack), (1 - mean) * jnp.exp(-of_y) / (2 * slack)
        if "a" in known:
            b = rows.mean(known["a"]) * (1 - mean) / mean
        if "b" in known:
            a = rows.mean(known["b"]) * mean / (1 - mean)
        return {"a": a + 0.5, "b": b + 0.5}


def _statistics(rows: Rows) -> tuple[Array, Array, Array]:
    """The mean, and for x and for 1 - x, the log of the mean less the mean log."""
    mean = rows.average()
    of_y = excess_deviance((mean - rows.x) / (1 - mean), (1 - rows.x) / (1 - mean))
    return mean, rows.mean(deviance(rows.x, mean)), rows.mean(of_y)


beta = Beta()
