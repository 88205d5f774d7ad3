from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.logistic import logistic
from jaxmle.families.shared import PowerScale
from jaxmle.model import Params
from jaxmle.special import Pair, log_ratio


class Loglogistic(PowerScale):
    """Survival function 1 / (1 + (x / scale)^shape), for x > 0."""

    name = "loglogistic"
    scouted = True
    params = {"shape": positive(), "scale": positive()}

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return logistic.standard_log_prob(params, z)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return logistic.standard_log_tails(params, z)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return logistic.standard_quantile(params, q)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] * np.exp(rng.logistic(size=shape) / params["shape"])

    def estimate(self, rows: Rows, known: Params) -> Params:
        top, logs = rows.logs()
        of_logs = {"loc": log_ratio(known["scale"], top)} if "scale" in known else {}
        of_logs |= {"scale": 1 / known["shape"]} if "shape" in known else {}
        found = logistic.estimate(logs, of_logs)
        return {"shape": 1 / found["scale"], "scale": top * jnp.exp(found["loc"])}


loglogistic = Loglogistic()
