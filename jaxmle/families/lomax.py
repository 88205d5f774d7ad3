import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.exponential import exponential
from jaxmle.families.family import Limit, MeanLogProb
from jaxmle.families.shared import SPIKE_ON_ZERO, NonNegative, positive_median
from jaxmle.families.standard import standard_mean
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log1p, log_ratio


class Lomax(NonNegative):
    """Survival function (1 + x / scale)^-shape, for x >= 0."""

    name = "lomax"
    scouted = True
    params = {"scale": positive(), "shape": positive()}
    endings = (Limit(exponential, {"scale": np.inf, "shape": np.inf}), SPIKE_ON_ZERO)

    def log_prob(self, params: Params, x: Array) -> Array:
        scale, shape = params["scale"], params["shape"]
        return log_ratio(shape, scale) - (shape + 1) * log1p(x / scale)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        def mean_log_prob(params: Params) -> Array:
            scale, shape = params["scale"], params["shape"]
            fall = standard_mean(lambda _, z: log1p(z), {}, rows, 0.0, scale)
            return log_ratio(shape, scale) - (shape + 1) * fall

        return mean_log_prob

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-params["shape"] * jnp.log1p(x / params["scale"]), is_lower=False)

    def quantile(self, params: Params, q: Array) -> Array:
        return params["scale"] * jnp.expm1(-jnp.log1p(-q) / params["shape"])

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] * rng.pareto(params["shape"], shape)

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        def start(scale: Array) -> Params:
            return {"scale": scale, "shape": 1 / rows.mean(log1p(rows.x / scale))}

        if "scale" in known:
            return [start(known["scale"])]
        median = positive_median(rows)
        if "shape" in known:
            return [
                start(median / jnp.expm1(math.log(2) / jnp.maximum(rows.mean(known["shape"]), 0.1)))
            ]
        return [start(median / 4), start(10 * rows.mean(rows.x))]


lomax = Lomax()
