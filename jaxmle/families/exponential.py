from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.family import Family, MeanLogProb
from jaxmle.model import Params


class Exponential(Family):
    """Density rate exp(-rate x), for x >= 0."""

    name = "exponential"
    params = {"rate": positive()}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log(params["rate"]) - params["rate"] * x

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        yield Rule(x < 0, "negative", "The exponential family needs values of 0 or more.")

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean = rows.mean(rows.x)
        return lambda params: self.log_prob(params, mean)

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"rate": 1 / jnp.abs(rows.mean(rows.x))}  # abs, since the mean may be -0.0


exponential = Exponential()
