import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.data.rows import Rows
from jaxmle.families.shared import LocationScale
from jaxmle.model import Params
from jaxmle.special import Pair, log1p, log_ratio, magnitude, softplus


class Logistic(LocationScale):
    """Cdf 1 / (1 + exp(-(x - loc) / scale))."""

    name = "logistic"
    scouted = True

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return -magnitude(z) - 2 * log1p(jnp.exp(-magnitude(z)))

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return -softplus(-z), -softplus(z)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return log_ratio(q, 1 - q)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.logistic(size=shape)

    def estimate(self, rows: Rows, known: Params) -> Params:
        # The mean suits a free scale, which grows to cover outliers. A known one may not.
        loc = known.get("loc", rows.quantile(0.5) if "scale" in known else rows.average())
        return {"loc": loc, "scale": rows.mean(jnp.abs(rows.x - loc)) / math.log(4)}


logistic = Logistic()
