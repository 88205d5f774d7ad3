from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Positive
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log_ratio


class Pareto(Positive):
    """Survival function (scale / x)^shape, for x >= scale."""

    name = "pareto"
    params = {"scale": positive(), "shape": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        inside = log_ratio(params["shape"], x) - params["shape"] * log_ratio(x, params["scale"])
        return jnp.where(x >= params["scale"], inside, -jnp.inf)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(-params["shape"] * log_ratio(x, params["scale"]), is_lower=False)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return params["scale"], jnp.inf

    def quantile(self, params: Params, q: Array) -> Array:
        return params["scale"] * jnp.exp(-jnp.log1p(-q) / params["shape"])

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["scale"] * np.exp(rng.standard_exponential(shape) / params["shape"])

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        return {"scale": (0.0, x)}

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        least = jnp.min(rows.x)
        mean_log = rows.mean(log_ratio(rows.x, least))
        return lambda params: self.log_prob(params, least) - (params["shape"] + 1) * mean_log

    def estimate(self, rows: Rows, known: Params) -> Params:
        scale = known.get("scale", jnp.min(rows.x))
        return {"scale": scale, "shape": 1 / rows.mean(log_ratio(rows.x, scale))}

    def units(self, params: Params) -> Params:
        return {"scale": params["scale"] / jnp.maximum(params["shape"], 1.0)}

    def variances(self, params: Params, rows: Rows) -> Params:
        # log(minimum / scale) is exponential, with rate n · shape.
        n, shape = rows.total, rows.mean(params["shape"])
        return {"scale": (params["scale"] / (n * shape)) ** 2, "shape": shape**2 / n}

    def cutoff_factors(self, n: Any, free: Sequence[str]) -> Mapping[str, Any]:
        # n shape / its estimate is a gamma variable, of shape n or one less. This is the
        # mean deviance that follows: Bartlett's correction.
        count = np.maximum(n - ("scale" in free), 1)
        return {"shape": 2 * (count - n) + 2 * n * (np.log(n) - scipy.special.digamma(count))}


pareto = Pareto()
