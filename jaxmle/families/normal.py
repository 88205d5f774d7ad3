from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import LocationScale, standardised
from jaxmle.model import Params
from jaxmle.special import LOG_2PI, Pair, both_tails, log_ndtr, magnitude


class Normal(LocationScale):
    """Mean `loc` and standard deviation `scale`."""

    name = "normal"
    closed_form = True

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return -(z * z + LOG_2PI) / 2

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return both_tails(log_ndtr(-magnitude(z)), z < 0)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return ndtri(q)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.standard_normal(shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        centre = rows.average()
        spread, rounding = rows.deviation(centre), rows.means(lambda x: x - centre)

        def mean_log_prob(params: Params) -> Array:
            scale = params["scale"]
            cross = rounding / scale * standardised(params, centre)
            return self.log_prob(params, centre) - cross - (spread / scale) ** 2 / 2

        return mean_log_prob

    def estimate(self, rows: Rows, known: Params) -> Params:
        precision = known.get("scale", jnp.ones(())) ** -2
        loc = known.get("loc", rows.reweighted(precision).average())
        return {"loc": loc, "scale": rows.deviation(loc)}


normal = Normal()
