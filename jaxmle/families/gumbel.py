import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.data.rows import Rows
from jaxmle.families.shared import LocationScale, known_or
from jaxmle.model import Params
from jaxmle.special import Pair, hazard_tails

VARIANCE = math.pi**2 / 6  # of the standard Gumbel, whose mean is Euler's constant


class Gumbel(LocationScale):
    """The distribution of maxima, with cdf exp(-exp(-(x - loc) / scale))."""

    name = "gumbel"
    scouted = True

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return -z - jnp.exp(-z)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return hazard_tails(-z)[::-1]

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return -jnp.log(-jnp.log(q))

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.gumbel(size=shape)

    def estimate(self, rows: Rows, known: Params) -> Params:
        least, centre = jnp.min(rows.x), known_or(known, "loc", rows, rows.average())
        precision = tamed(math.sqrt(VARIANCE) / rows.deviation(centre), centre - least, rows)
        scale = known_or(known, "scale", rows, 1 / precision)
        shift = -scale * jnp.log(rows.mean(jnp.exp((least - rows.x) / scale)))
        return {"loc": least + jnp.where(scale > 0, shift, 0.0), "scale": scale}


def tamed(slope: Array, farthest: Array, rows: Rows) -> Array:
    """Lower a slope under which exp(slope · farthest) would outweigh all the other rows."""
    ceiling = 3 + jnp.log1p(rows.total)
    return jnp.where(slope * farthest > ceiling, ceiling / farthest, slope)


gumbel = Gumbel()
