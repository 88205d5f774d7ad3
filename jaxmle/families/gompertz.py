import math

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.exponential import exponential
from jaxmle.families.family import Limit, MeanLogProb, Obstacle
from jaxmle.families.gpd import expanded
from jaxmle.families.gumbel import VARIANCE, tamed
from jaxmle.families.shared import NonNegative, known_or
from jaxmle.families.standard import standard_mean
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log1p_over
from jaxmle.status import Status


class Gompertz(NonNegative):
    """Hazard rate exp(shape x), for x >= 0."""

    name = "gompertz"
    params = {"shape": positive(), "rate": positive()}
    endings = (
        Limit(exponential, {"shape": 0}, {"rate": "rate"}),
        Obstacle(
            lambda params, rows: params["rate"] < 1e-130,
            "The values lie so close together, for their size, that the best rate is too small "
            "for float64. Subtract an offset from them.",
            {"rate": 0},
            Status.NOT_CONVERGED,
            needs=lambda rows: jnp.ptp(rows.x) > 0,
        ),
    )

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log(params["rate"]) + params["shape"] * x - _hazard(params, x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-_hazard(params, x), is_lower=False)

    def quantile(self, params: Params, q: Array) -> Array:
        waiting = -jnp.log1p(-q) / params["rate"]
        return waiting * log1p_over(params["shape"] * waiting)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean = rows.average()

        def mean_log_prob(params: Params) -> Array:
            shape, rate = params["shape"], params["rate"]
            exposure = standard_mean(_exposure, {"shape": shape}, rows)
            return jnp.log(rate) + shape * mean - rate * exposure

        return mean_log_prob

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean, top = rows.average(), jnp.max(rows.x)
        if "rate" in known:
            shape = jnp.log(2 + 1 / jnp.max(known["rate"] * rows.x)) / top
            return {"shape": shape}
        # A mirrored Gumbel when the values lie close together, and an exponential when not.
        # In between, this matches the mean and the deviation to a tenth of the shape.
        spread = rows.deviation(mean)
        shape = math.sqrt(VARIANCE) / spread * jnp.fmax(1 - (spread / mean) ** 2, 0.13) ** 1.5
        shape = known_or(known, "shape", rows, tamed(shape, top - mean, rows))
        rate = 1 / rows.mean(expanded(shape, rows.x))
        return {"shape": shape, "rate": jnp.fmax(rate, 1e-140)}


def _hazard(params: Params, x: Array) -> Array:
    return params["rate"] * _exposure(params, x)


def _exposure(params: Params, x: Array) -> Array:
    return expanded(params["shape"], x)


gompertz = Gompertz()
