from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.family import Limit, MeanLogProb, Obstacle
from jaxmle.families.shared import SPIKE_ON_ZERO, NonNegative, known_or, positive_median, shapes_of
from jaxmle.families.standard import standard_mean
from jaxmle.families.uniform import uniform
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, expm1_over, log1p_over, reciprocal


@jax.custom_jvp
def reduced(shape: Array, z: Array) -> Array:
    """log(1 + shape z) / shape, smooth through shape 0."""
    return z * log1p_over(shape * z)


reduced.defjvps(
    lambda change, _, shape, z: z * jax.jvp(log1p_over, [shape * z], [z * change + 0 * shape])[1],
    lambda change, _, shape, z: change * reciprocal(1 + shape * z),
)


def expanded(shape: Array, y: Array) -> Array:
    """The inverse of `reduced`."""
    return y * expm1_over(shape * y)


def is_near_minus_one(params: Params, rows: Rows) -> Array:
    """A regular maximum needs 1 + shape to be several times 1 / n."""
    return params["shape"] < -1 + 0.1 / rows.size


BELOW_MINUS_ONE = Obstacle(
    lambda params, rows: jnp.any(params["shape"] <= -1),
    "With a shape of -1 or less, the likelihood climbs until the upper end of the support meets "
    "the largest value. Allow a shape above -1.",
)


class GeneralisedPareto(NonNegative):
    """Survival function (1 + shape x / scale)^(-1 / shape), for excesses over a threshold."""

    name = "gpd"
    scouted = True
    params = {"scale": positive(), "shape": real()}
    special_cases = ("exponential", "lomax")
    endings = (
        Limit(uniform, {"shape": -1}, {"scale": "high"}, {"low": 0}, is_near_minus_one, True),
        BELOW_MINUS_ONE,
        SPIKE_ON_ZERO,
    )

    def log_prob(self, params: Params, x: Array) -> Array:
        return _standard_log_prob(params, x / params["scale"]) - jnp.log(params["scale"])

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        def mean_log_prob(params: Params) -> Array:
            shapes, scale = shapes_of(self, params, "scale"), params["scale"]
            return standard_mean(_standard_log_prob, shapes, rows, 0.0, scale) - jnp.log(scale)

        return mean_log_prob

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-reduced(params["shape"], x / params["scale"]), is_lower=False)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return 0, jnp.where(params["shape"] < 0, -params["scale"] / params["shape"], jnp.inf)

    def quantile(self, params: Params, q: Array) -> Array:
        return params["scale"] * expanded(params["shape"], -jnp.log1p(-q))

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        top, median = jnp.max(rows.x), positive_median(rows)
        # The shape that makes the largest value as far out as the largest of n usually is.
        tail = jnp.log(top / median) / jnp.log1p(rows.size)
        guesses: list[Any] = [0.0, jnp.maximum(tail, 1.0), -0.6]
        found = []
        for guess in guesses[:1] if "shape" in known else guesses:
            shape = known_or(known, "shape", rows, guess)
            scale = median / expanded(shape, jnp.log(2.0))
            scale = jnp.maximum(scale, 1.1 * jnp.max(-known.get("shape", shape) * rows.x))
            if "scale" in known:
                shape = jnp.maximum(shape, -0.9 / jnp.max(rows.x / known["scale"]))
            found.append({"scale": scale, "shape": shape})
        return found

    def units(self, params: Params) -> Params:
        return {"shape": jnp.maximum(params["shape"], 0.5)}


def _standard_log_prob(params: Params, z: Array) -> Array:
    return -(1 + params["shape"]) * reduced(params["shape"], z)


gpd = GeneralisedPareto()
