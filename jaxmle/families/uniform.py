from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import real
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Regular
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log_ratio


class Uniform(Regular):
    """Equal density from `low` to `high`."""

    name = "uniform"
    params = {"low": real(), "high": real()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        low, high = self.ends(params)
        return jnp.where((low <= x) & (x <= high), -jnp.log(high - low), -jnp.inf)

    def log_tails(self, params: Params, x: Array) -> Pair:
        low, high = self.ends(params)
        is_lower = x - low < high - x  # `minimum` would average the two slopes at the middle
        return both_tails(log_ratio(jnp.where(is_lower, x - low, high - x), high - low), is_lower)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return params["low"], params["high"]

    def quantile(self, params: Params, q: Array) -> Array:
        return params["low"] + q * (params["high"] - params["low"])

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.uniform(params["low"], params["high"], shape)

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        return {"low": (-jnp.inf, x), "high": (x, jnp.inf)}

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        least, most = jnp.min(rows.x), jnp.max(rows.x)
        return lambda params: (self.log_prob(params, least) + self.log_prob(params, most)) / 2

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"low": jnp.min(rows.x), "high": jnp.max(rows.x)}

    def units(self, params: Params) -> Params:
        return dict.fromkeys(self.params, params["high"] - params["low"])

    def variances(self, params: Params, rows: Rows) -> Params:
        # Each end is an extreme order statistic: the width times a Beta(1, n) variable.
        n, width = rows.total, 1 / rows.mean(1 / (params["high"] - params["low"]))
        return dict.fromkeys(self.params, (width / (n + 1)) ** 2 * n / (n + 2))


uniform = Uniform()
