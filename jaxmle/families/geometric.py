from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import interval
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.shared import Counts
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails


class Geometric(Counts):
    """The failures before the first success, in tries that succeed with probability `p`."""

    name = "geometric"
    params = {"p": interval(0, 1)}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log(params["p"]) + x * jnp.log1p(-jnp.where(x > 0, params["p"], 0.0))

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails((x + 1) * jnp.log1p(-params["p"]), is_lower=False)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return np.floor(rng.standard_exponential(shape) / -np.log1p(-params["p"]))

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean = rows.mean(rows.x)
        return lambda params: self.log_prob(params, mean)

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"p": 1 / (1 + rows.mean(rows.x))}


geometric = Geometric()
