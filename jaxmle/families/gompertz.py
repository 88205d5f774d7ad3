import math

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.exponential import exponential
from jaxmle.families.family import Limit, Obstacle
from jaxmle.families.gumbel import VARIANCE, tamed
from jaxmle.families.shared import NonNegative, known_or
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, expm1_over, log1p_over
from jaxmle.status import Status


class Gompertz(NonNegative):
    """Hazard rate exp(shape x), for x >= 0."""

    name = "gompertz"
    params = {"shape": positive(), "rate": positive()}
    endings = (
        Limit(exponential, {"shape": 0}, {"rate": "rate"}),
        Obstacle(
            lambda params, rows: (params["rate"] < 1e-130) & (jnp.ptp(rows.x) > 0),
            "The values lie so close together, for their size, that the best rate is too small "
            "for float64. Subtract an offset from them.",
            {"rate": 0},
            Status.NOT_CONVERGED,
        ),
    )

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log(params["rate"]) + params["shape"] * x - _hazard(params, x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-_hazard(params, x), is_lower=False)

    def quantile(self, params: Params, q: Array) -> Array:
        waiting = -jnp.log1p(-q) / params["rate"]
        return waiting * log1p_over(params["shape"] * waiting)

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean, top = rows.average(), jnp.max(rows.x)
        if "rate" in known:
            shape = jnp.log(2 + 1 / jnp.max(known["rate"] * rows.x)) / top
            return {"shape": shape}
        # A mirrored Gumbel when the values lie close together, and an exponential when not.
        spread = rows.deviation(mean)
        shape = math.sqrt(VARIANCE) / spread * jnp.fmax(1 - spread / mean, 0.05)
        shape = known_or(known, "shape", rows, tamed(shape, top - mean, rows))
        rate = 1 / rows.mean(rows.x * expm1_over(shape * rows.x))
        return {"shape": shape, "rate": jnp.fmax(rate, 1e-140)}


def _hazard(params: Params, x: Array) -> Array:
    return params["rate"] * x * expm1_over(params["shape"] * x)


gompertz = Gompertz()
