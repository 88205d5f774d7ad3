import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.gumbel import VARIANCE, tamed
from jaxmle.families.shared import PowerScale
from jaxmle.families.standard import standard_mean
from jaxmle.model import Params
from jaxmle.special import Pair, hazard_tails, log_ratio


class Weibull(PowerScale):
    """Survival function exp(-(x / scale)^shape), for x > 0."""

    name = "weibull"
    params = {"shape": positive(), "scale": positive()}
    special_cases = ("exponential", "rayleigh")

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return z - jnp.exp(z)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return hazard_tails(z)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return jnp.log(-jnp.log1p(-q))

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] * rng.weibull(params["shape"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        top, logs = rows.logs()
        mean_log = logs.means(lambda log: log)

        def mean_log_prob(params: Params) -> Array:
            shape = params["shape"]
            z_top = shape * log_ratio(top, params["scale"])
            hazard = _mean_hazard(params, top, logs)
            return jnp.log(shape / top) + (shape - 1) * mean_log + z_top - hazard

        return mean_log_prob

    def reduce_survivors(self, rows: Rows) -> MeanLogProb:
        top, logs = rows.logs()
        return lambda params: -_mean_hazard(params, top, logs)

    def estimate(self, rows: Rows, known: Params) -> Params:
        top, logs = rows.logs()
        mean_log = logs.means(lambda log: log)
        if "scale" in known:
            gaps = log_ratio(rows.x, known["scale"])
            shape = jnp.sqrt((VARIANCE + np.euler_gamma**2) / rows.mean(gaps**2))
            return {"shape": tamed(shape, jnp.max(gaps), rows)}
        if "shape" in known:
            shape = rows.mean(known["shape"])
            return {"scale": top * _mean_power(shape, logs) ** (1 / shape)}
        shape = tamed(math.sqrt(VARIANCE) / logs.deviation(mean_log), -mean_log, rows)
        shape, log_moment = _corrected(shape, logs, mean_log)
        return {"shape": shape, "scale": top * jnp.exp(log_moment / shape)}


def _mean_hazard(params: Params, top: Array, logs: Rows) -> Array:
    shape = params["shape"]
    return _mean_power(shape, logs) * jnp.exp(shape * log_ratio(top, params["scale"]))


def _mean_power(shape: Array, logs: Rows) -> Array:
    """The mean of (x / top)^shape. With its two derivatives, it takes three sums over the rows."""
    return standard_mean(lambda params, log: jnp.exp(params["shape"] * log), {"shape": shape}, logs)


def _corrected(shape: Array, logs: Rows, mean_log: Array) -> tuple[Array, Array]:
    """The one-step estimate from `shape`, and the log of the tilted mean there, by expansion.

    With cumulants k1, k2, k3 of the tilted logs, the best shape has k1 - 1 / shape = mean_log.
    Halley's correction towards it takes one pass over the rows, and saves the optimiser two.
    """
    m0, m1, m2, m3 = logs.means(lambda log: [jnp.exp(shape * log) * log**n for n in range(4)])
    k1 = m1 / m0
    k2 = m2 / m0 - k1 * k1
    k3 = m3 / m0 - k1 * (k1 * k1 + 3 * k2)
    score, slope, bend = k1 - 1 / shape - mean_log, k2 + shape**-2, k3 - 2 * shape**-3
    step = jnp.clip(-score / (slope - score / slope * bend / 2), -shape / 3, shape / 3)
    log_moment = jnp.log(m0) + step * (k1 + step * (k2 / 2 + step * k3 / 6))
    constant = jnp.isinf(shape)
    return jnp.where(constant, shape, shape + step), jnp.where(constant, 0.0, log_moment)


weibull = Weibull()
