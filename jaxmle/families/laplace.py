import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.data.rows import Rows
from jaxmle.families.shared import LocationScale, standardised
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, magnitude


class Laplace(LocationScale):
    """Density exp(-|x - loc| / scale) / (2 scale)."""

    name = "laplace"
    closed_form = True
    kinks = ("loc",)

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return -jnp.abs(z) - math.log(2)

    def smoothed_log_prob(self, params: Params, x: Array, width: Array) -> Array:
        z = standardised(params, x)
        return -jnp.sqrt(z * z + width * width) - jnp.log(2 * params["scale"])

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return both_tails(-magnitude(z) - math.log(2), z < 0)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return jnp.where(q < 0.5, jnp.log(2 * q), -jnp.log(2 * (1 - q)))

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.laplace(size=shape)

    def estimate(self, rows: Rows, known: Params) -> Params:
        if "loc" in known:
            loc = known["loc"]
        else:
            loc = rows.reweighted(1 / known.get("scale", jnp.ones(()))).quantile(0.5)
        return {"loc": loc, "scale": rows.mean(jnp.abs(rows.x - loc))}

    def variances(self, params: Params, rows: Rows) -> Params:
        # The Fisher information, 1 / scale² a row for each parameter, exists despite the kink.
        variance = 1 / (rows.total * rows.mean(params["scale"] ** -2))
        return {"loc": variance, "scale": variance}

    def cutoff_factors(self, n: Any, free: Sequence[str]) -> Mapping[str, Any]:
        # The kink makes the deviance settle slowly. These fit its simulated 95th percentile.
        other = 1.1 * (len(free) - 1) / n
        return {"loc": 1 + 0.35 / n**0.5 + other, "scale": 1 + other}


laplace = Laplace()
