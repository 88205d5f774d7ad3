from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import Limit
from jaxmle.families.pareto import pareto
from jaxmle.families.shared import PowerScale, known_or
from jaxmle.families.weibull import weibull
from jaxmle.model import Params
from jaxmle.special import Pair, hazard_tails, log_complement, log_ratio, magnitude, softplus


def _is_near_pareto(params: Params, rows: Rows) -> Array:
    """The bend at the scale is far narrower than the gaps between the smallest values."""
    return params["k"] * rows.size < 0.01


class Burr(PowerScale):
    """Survival function (1 + (x / scale)^c)^-k, for x > 0."""

    name = "burr"
    params = {"c": positive(), "k": positive(), "scale": positive()}
    special_cases = ("loglogistic", "lomax")
    power = "c"
    endings = (
        Limit(weibull, {"k": np.inf, "scale": np.inf}, {"c": "shape"}),
        Limit(pareto, {"c": np.inf, "k": 0}, {"scale": "scale"}, near=_is_near_pareto),
    )

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return (
            jnp.log(params["k"])
            + jnp.where(z < 0, z, -params["k"] * z)
            - (params["k"] + 1) * softplus(-magnitude(z))
        )

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        early = z < -40
        log_hazard = jnp.where(early, z, jnp.log(softplus(jnp.where(early, 0.0, z))))
        return hazard_tails(jnp.log(params["k"]) + log_hazard)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        hazard = -jnp.log1p(-q) / params["k"]
        return hazard + log_complement(-hazard)

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        top, logs = rows.logs()
        centre, found = logs.average(), []
        for guess in [1.0] if "k" in known else [1.0, 10.0, 0.15]:
            k = known_or(known, "k", rows, guess)
            # Roughly, the mean and variance of z: digamma(1) - digamma(k), and the trigammas' sum.
            mean, variance = 1 / k - jnp.log(k + 0.5) - 0.6, 1.65 + 1 / k**2 + 1 / (k + 0.5)
            if "scale" in known:
                c = jnp.sqrt(variance + mean**2) / logs.deviation(log_ratio(known["scale"], top))
            else:
                c = known_or(known, "c", rows, jnp.sqrt(variance) / logs.deviation(centre))
            found.append({"c": c, "k": k, "scale": top * jnp.exp(centre - mean / c)})
        return found

    def starts_in_limits(self, rows: Rows, known: Params) -> Sequence[Params]:
        if "c" in known or "k" in known:
            return []
        power, k = pareto.estimate(rows, known), 1e-5 / rows.size
        c = power["shape"] / k
        return [{"c": c, "k": k, "scale": power["scale"] * jnp.exp(-12 / c)}]


burr = Burr()
