import math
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
from jaxmle.special import Pair, hazard_tails, log_ratio


class Rayleigh(Positive):
    """Survival function exp(-(x / scale)² / 2), for x > 0."""

    name = "rayleigh"
    params = {"scale": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        z = x / params["scale"]
        return log_ratio(z, params["scale"]) - z * z / 2

    def log_tails(self, params: Params, x: Array) -> Pair:
        return hazard_tails(2 * log_ratio(x, params["scale"]) - math.log(2))

    def quantile(self, params: Params, q: Array) -> Array:
        return params["scale"] * jnp.sqrt(-2 * jnp.log1p(-q))

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.rayleigh(params["scale"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        size = rows.deviation(0.0)
        mean_log = rows.mean(log_ratio(rows.x, size))
        return lambda params: self.log_prob(params, size) + mean_log

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"scale": rows.deviation(0.0) / math.sqrt(2)}


rayleigh = Rayleigh()
