from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Positive, known_or
from jaxmle.model import Params
from jaxmle.special import Pair, deviance, gamma_tails, log_gamma_peak, polynomial

# The best shape solves log(shape) - digamma(shape) = spread. This rational function of the spread
# is a fit to shape * spread, good to 4e-10 for shapes above 0.05 and to 0.1% below.
_TOP = (0.5, 3.82000584488, 13.17052402339, 24.32757017152, 23.15673168941, 10.07093537513,
        1.760286352606, 0.1060963066462, 0.001669026536264, 3.142664007365e-06)  # fmt: skip
_BOTTOM = (1.0, 7.306678418512, 24.01659274166, 41.52096822876, 35.45438015456, 13.46484331933,
           2.071348988185, 0.113498936096, 0.001692482731586, 3.142664007365e-06)  # fmt: skip


class Gamma(Positive):
    """Density proportional to x^(shape - 1) exp(-rate x), for x > 0."""

    name = "gamma"
    params = {"shape": positive(), "rate": positive()}
    special_cases = ("exponential",)

    def log_prob(self, params: Params, x: Array) -> Array:
        shape = params["shape"]
        return log_gamma_peak(shape) - shape * deviance(x, shape / params["rate"]) - jnp.log(x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return gamma_tails(params["shape"], params["rate"] * x)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.standard_gamma(params["shape"], shape) / params["rate"]

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean, spread = _statistics(rows)
        return lambda params: self.log_prob(params, mean) - (params["shape"] - 1) * spread

    def estimate(self, rows: Rows, known: Params) -> Params:
        mean, spread = _statistics(rows)
        if "rate" in known:  # digamma(shape) = y, inverted by its two asymptotes
            y = jnp.log(mean) - spread + rows.mean(jnp.log(known["rate"]))
            shape = jnp.where(y > -2.22, jnp.exp(y) + 0.5, -1 / (y + np.euler_gamma))
            return {"shape": shape}
        shape = polynomial(_TOP, spread) / polynomial(_BOTTOM, spread) / spread
        shape = known_or(known, "shape", rows, shape)
        return {"shape": shape, "rate": shape / mean}


def _statistics(rows: Rows) -> tuple[Array, Array]:
    """The mean, and its log less the mean log, as a sum of terms that cannot cancel."""
    mean = rows.average()
    return mean, rows.means(lambda x: deviance(x, mean))


gamma = Gamma()
