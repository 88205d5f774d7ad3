import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import NonNegative
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log_ndtr, log_ratio


class HalfNormal(NonNegative):
    """The magnitude of a normal variable with mean 0 and standard deviation `scale`."""

    name = "half_normal"
    params = {"scale": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_ratio(math.sqrt(2 / math.pi), params["scale"]) - (x / params["scale"]) ** 2 / 2

    def log_tails(self, params: Params, x: Array) -> Pair:
        z = x / params["scale"]
        lower = jnp.log(lax.erf(jnp.where(z < 1, z, 1.0) / math.sqrt(2)))
        return both_tails(jnp.where(z < 1, lower, math.log(2) + log_ndtr(-z)), z < 1)

    def quantile(self, params: Params, q: Array) -> Array:
        z = jnp.where(q < 0.5, math.sqrt(2) * lax.erf_inv(q), -ndtri((1 - q) / 2))
        return params["scale"] * z

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] * np.abs(rng.standard_normal(shape))

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        size = rows.deviation(0.0)
        return lambda params: self.log_prob(params, size)

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"scale": rows.deviation(0.0)}


half_normal = HalfNormal()
