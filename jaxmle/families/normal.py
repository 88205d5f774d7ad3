import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.family import Family, MeanLogProb
from jaxmle.model import Params
from jaxmle.special import LOG_2PI


class Normal(Family):
    """Mean `loc` and standard deviation `scale`."""

    name = "normal"
    params = {"loc": real(), "scale": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        z = (x - params["loc"]) / params["scale"]
        return -(z * z + LOG_2PI) / 2 - jnp.log(params["scale"])

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        centre = rows.average()
        spread = jnp.sqrt(rows.mean((rows.x - centre) ** 2))
        rounding = rows.mean(rows.x - centre)

        def mean_log_prob(params: Params) -> Array:
            scale = params["scale"]
            cross = rounding / scale * ((centre - params["loc"]) / scale)
            return self.log_prob(params, centre) - cross - (spread / scale) ** 2 / 2

        return mean_log_prob

    def estimate(self, rows: Rows, known: Params) -> Params:
        precision = known.get("scale", jnp.ones(())) ** -2
        loc = known.get("loc", rows.reweighted(precision).average())
        return {"loc": loc, "scale": jnp.sqrt(rows.mean((rows.x - loc) ** 2))}

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"]}


normal = Normal()
