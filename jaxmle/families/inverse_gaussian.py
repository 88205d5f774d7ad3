from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Positive
from jaxmle.model import Params
from jaxmle.special import LOG_2PI, Pair, both_tails, log_falling_integral, log_ratio
from jaxmle.special.forward import forward_in_turn


class InverseGaussian(Positive):
    """The time that a Brownian motion with drift takes to reach a level."""

    name = "inverse_gaussian"
    params = {"mean": positive(), "shape": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        shape = params["shape"]
        return (log_ratio(shape, x) - LOG_2PI - shape * _misfit(params["mean"], x)) / 2 - jnp.log(x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        # The usual difference of two normal tails cancels, so integrate over log x instead.
        t, sharpness = log_ratio(x, params["mean"]), params["shape"] / params["mean"]
        lower = sharpness * jnp.sinh(t) < -0.5

        rest = forward_in_turn(_log_integral, [t, sharpness], lower)
        return both_tails(self.log_prob(params, x) + jnp.log(x) + rest, lower)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        # Michael, Schucany and Haas (1976), from the larger root, which does not cancel.
        half = rng.standard_normal(shape) ** 2 * params["mean"] / (2 * params["shape"])
        root = 1 + half + np.sqrt(half * (2 + half))
        return params["mean"] * np.where(rng.random(shape) * (1 + root) < 1, root, 1 / root)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        centre = rows.average()
        spread, mean_log = rows.mean(_misfit(centre, rows.x)), rows.mean(log_ratio(rows.x, centre))
        rounding = rows.mean(rows.x - centre) / centre

        def mean_log_prob(params: Params) -> Array:
            mean = params["mean"]
            cross = rounding * (centre - mean) / mean * (1 / mean + 1 / centre)
            rest = params["shape"] * (spread + cross) + 3 * mean_log
            return self.log_prob(params, centre) - rest / 2

        return mean_log_prob

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean = known.get("mean", rows.reweighted(known.get("shape", jnp.ones(()))).average())
        return {"mean": mean, "shape": 1 / rows.mean(_misfit(mean, rows.x))}

    def units(self, params: Params) -> Params:
        return {"mean": params["mean"] * jnp.minimum(params["mean"] / params["shape"], 1.0) ** 0.5}


def _misfit(mean: Array, x: Array) -> Array:
    return ((x - mean) / mean) ** 2 / x


def _log_integral(values: list[Array], lower: Array) -> Array:
    t, sharpness = values

    def fall(u: Array) -> Array:
        half = jnp.where(lower, -u, u) / 2
        return -half - 2 * sharpness * jnp.sinh(t + half) * jnp.sinh(half)

    return log_falling_integral(fall)


inverse_gaussian = InverseGaussian()
