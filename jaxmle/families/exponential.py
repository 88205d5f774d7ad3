from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import NonNegative
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails


class Exponential(NonNegative):
    """Density rate exp(-rate x), for x >= 0."""

    name = "exponential"
    params = {"rate": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log(params["rate"]) - params["rate"] * x

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-params["rate"] * x, is_lower=False)

    def quantile(self, params: Params, q: Array) -> Array:
        return -jnp.log1p(-q) / params["rate"]

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.standard_exponential(shape) / params["rate"]

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean = rows.mean(rows.x)
        return lambda params: self.log_prob(params, mean)

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"rate": 1 / jnp.abs(rows.mean(rows.x))}  # abs, since the mean may be -0.0


exponential = Exponential()
