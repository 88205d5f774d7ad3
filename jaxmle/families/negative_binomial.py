from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import Limit
from jaxmle.families.poisson import poisson
from jaxmle.families.shared import Counts
from jaxmle.model import Params
from jaxmle.special import (
    Pair,
    beta_tails,
    excess_deviance,
    log1p_over,
    log_gamma_peak_rise,
    log_poisson,
)


class NegativeBinomial(Counts):
    """Counts with variance mean + mean² / size."""

    name = "negative_binomial"
    params = {"mean": positive(), "size": positive()}
    special_cases = ("geometric",)
    endings = (Limit(poisson, {"size": np.inf}, {"mean": "rate"}),)

    def log_prob(self, params: Params, x: Array) -> Array:
        # The Poisson mass at its own mean, and terms that vanish without cancelling as size grows.
        mean, size = params["mean"], params["size"]
        k, m = jnp.where(x > 0, x, 1.0), jnp.where(x > 0, mean, 1.0)
        p = 1 / (1 + m / size)
        of_count = k * excess_deviance((m - k) / k * p, m / k * (1 + k / size) * p)
        of_size = size * excess_deviance((k - m) / (size + m), (size + k) / (size + m))
        some = log_poisson(k, k) - of_count - of_size - log_gamma_peak_rise(size, k)
        return jnp.where(x > 0, some, -mean * log1p_over(mean / size))

    def log_tails(self, params: Params, x: Array) -> Pair:
        mean, size = params["mean"], params["size"]
        return beta_tails(size, x + 1, size / (size + mean), mean / (size + mean))

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        rate = params["mean"] / params["size"] * rng.standard_gamma(params["size"], shape)
        return poisson.sample({"rate": rate}, rng, shape)

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean = known.get("mean", rows.average())
        square = rows.mean(mean * mean)
        # Moments, or where they find no excess variance, a size that is nearly the Poisson's.
        excess = jnp.maximum(rows.mean((rows.x - mean) ** 2 - rows.x), rows.mean(mean) / 1000)
        return {"mean": mean, "size": jnp.where(square > 0, square / excess, 1.0)}

    def units(self, params: Params) -> Params:
        mean = params["mean"]
        return {"mean": mean * jnp.minimum(1 / mean + 1 / params["size"], 1.0) ** 0.5}


negative_binomial = NegativeBinomial()
