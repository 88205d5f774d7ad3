from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.normal import normal
from jaxmle.families.shared import Positive
from jaxmle.model import Params
from jaxmle.special import Pair


class Lognormal(Positive):
    """log(x) is normal, with mean `mu` and standard deviation `sigma`."""

    name = "lognormal"
    params = {"mu": real(), "sigma": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return normal.log_prob(_as_normal(params), jnp.log(x)) - jnp.log(x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return normal.log_tails(_as_normal(params), jnp.log(x))

    def quantile(self, params: Params, q: Array) -> Array:
        return jnp.exp(normal.quantile(_as_normal(params), q))

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.lognormal(params["mu"], params["sigma"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        top, logs = rows.logs()
        of_logs, mean_log = normal.reduce(logs, {}), jnp.log(top) + logs.mean(logs.x)
        return lambda params: of_logs(_as_normal(params, jnp.log(top))) - mean_log

    def estimate(self, rows: Rows, known: Params) -> Params:
        top, logs = rows.logs()
        found = normal.estimate(logs, _as_normal(known, jnp.log(top)))
        return {"mu": found["loc"] + jnp.log(top), "sigma": found["scale"]}

    def units(self, params: Params) -> Params:
        return {"mu": params["sigma"]}


def _as_normal(params: Params, origin: Array | float = 0.0) -> Params:
    loc = {"loc": params["mu"] - origin} if "mu" in params else {}
    return loc | ({"scale": params["sigma"]} if "sigma" in params else {})


lognormal = Lognormal()
