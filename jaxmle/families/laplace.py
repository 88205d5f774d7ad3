import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.family import Family
from jaxmle.model import Params


class Laplace(Family):
    """Density exp(-|x - loc| / scale) / (2 scale)."""

    name = "laplace"
    params = {"loc": real(), "scale": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return -jnp.abs(x - params["loc"]) / params["scale"] - jnp.log(2 * params["scale"])

    def smoothed_log_prob(self, params: Params, x: Array, width: Array) -> Array:
        z = (x - params["loc"]) / params["scale"]
        return -jnp.sqrt(z * z + width * width) - jnp.log(2 * params["scale"])

    def estimate(self, rows: Rows, known: Params) -> Params:
        if "loc" in known:
            loc = known["loc"]
        else:
            loc = rows.reweighted(1 / known.get("scale", jnp.ones(()))).median()
        return {"loc": loc, "scale": rows.mean(jnp.abs(rows.x - loc))}

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"]}

    def variances(self, params: Params, rows: Rows) -> Params:
        # The Fisher information, 1 / scale² a row for each parameter, exists despite the kink.
        variance = 1 / (rows.total * rows.mean(params["scale"] ** -2))
        return {"loc": variance, "scale": variance}


laplace = Laplace()
