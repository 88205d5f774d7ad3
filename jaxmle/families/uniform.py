from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import real
from jaxmle.data.rows import Rows
from jaxmle.families.family import Family
from jaxmle.model import Params


class Uniform(Family):
    """Equal density from `low` to `high`."""

    name = "uniform"
    params = {"low": real(), "high": real()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        low, high = params["low"], params["high"]
        return jnp.where((low <= x) & (x <= high), -jnp.log(high - low), -jnp.inf)

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        return {"low": (-jnp.inf, x), "high": (x, jnp.inf)}

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"low": jnp.min(rows.x), "high": jnp.max(rows.x)}

    def units(self, params: Params) -> Params:
        return dict.fromkeys(self.params, params["high"] - params["low"])

    def variances(self, params: Params, rows: Rows) -> Params:
        # Each end is an extreme order statistic: the width times a Beta(1, n) variable.
        n, width = rows.total, 1 / rows.mean(1 / (params["high"] - params["low"]))
        return dict.fromkeys(self.params, (width / (n + 1)) ** 2 * n / (n + 2))


uniform = Uniform()
