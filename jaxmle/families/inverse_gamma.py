from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.gamma import gamma
from jaxmle.families.shared import Positive
from jaxmle.model import Params
from jaxmle.special import Pair, deviance, gamma_tails, log_gamma_peak


class InverseGamma(Positive):
    """The reciprocal of a gamma variable, whose rate is this `scale`."""

    name = "inverse_gamma"
    params = {"shape": positive(), "scale": positive()}

    def log_prob(self, params: Params, x: Array) -> Array:
        shape = params["shape"]
        return log_gamma_peak(shape) - shape * deviance(params["scale"] / shape, x) - jnp.log(x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return gamma_tails(params["shape"], params["scale"] / x)[::-1]

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] / rng.standard_gamma(params["shape"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        harmonic_mean = 1 / rows.holding(1 / rows.x).average()
        spread = rows.mean(deviance(harmonic_mean, rows.x))
        return lambda params: self.log_prob(params, harmonic_mean) - (params["shape"] + 1) * spread

    def estimate(self, rows: Rows, known: Params) -> Params:
        renamed = {name.replace("scale", "rate"): value for name, value in known.items()}
        found = gamma.estimate(rows.holding(1 / rows.x), renamed)
        return {name.replace("rate", "scale"): value for name, value in found.items()}


inverse_gamma = InverseGamma()
