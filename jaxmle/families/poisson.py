from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Counts
from jaxmle.model import Params
from jaxmle.special import Pair, deviance, gamma_tails, log_poisson
from jaxmle.special.gamma import log_mass_at_mean

# NumPy's sampler loses digits past this rate. There a skewed normal is right to 1 / rate.
_LARGE_RATE = 1e9


class Poisson(Counts):
    """Counts with mean `rate`."""

    name = "poisson"
    params = {"rate": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_poisson(x, params["rate"])

    def log_tails(self, params: Params, x: Array) -> Pair:
        return gamma_tails(x + 1, params["rate"])[::-1]

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        rate = params["rate"]
        draws = rng.poisson(np.minimum(rate, _LARGE_RATE), shape)
        if np.max(rate) <= _LARGE_RATE:
            return draws
        z = rng.standard_normal(shape)
        return np.where(rate > _LARGE_RATE, np.round(rate + z * rate**0.5 + (z * z - 1) / 6), draws)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean, constant = rows.average(), factorial_gap(rows)
        return lambda params: log_poisson(mean, params["rate"]) + constant

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"rate": rows.average()}


def factorial_gap(rows: Rows) -> Array:
    """The log factorial of the counts' mean, less their mean log factorial."""
    mean = rows.average()

    def log_prob(x: Array) -> Array:
        return log_mass_at_mean(x) - jnp.where(x > 0, x * deviance(mean, x), mean)

    return rows.means(log_prob) - log_poisson(mean, mean)


poisson = Poisson()
