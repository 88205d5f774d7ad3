from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import interval
from jaxmle.data.rows import Rows
from jaxmle.families.family import MeanLogProb
from jaxmle.families.poisson import factorial_gap
from jaxmle.families.shared import Successes
from jaxmle.model import Params
from jaxmle.special import Pair, beta_tails, log_binomial


class Binomial(Successes):
    """Successes in `trials` independent tries, each with probability `p`."""

    name = "binomial"
    params = {"p": interval(0, 1)}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_binomial(x, params["trials"] - x, params["p"], 1 - params["p"])

    def log_tails(self, params: Params, x: Array) -> Pair:
        return beta_tails(params["trials"] - x, x + 1, 1 - params["p"], params["p"])

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return rng.binomial(params["trials"].astype(np.int64), params["p"], shape)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        best = {**self.estimate(rows, fixed), "trials": fixed["trials"]}
        trials = rows.mean(fixed["trials"])

        def pooled(params: Params) -> Array:
            return self.log_prob({"p": params["p"], "trials": trials}, trials * best["p"])

        if jnp.ndim(fixed["trials"]):
            constant = rows.mean(self.log_prob(best, rows.x)) - pooled(best)
        else:
            constant = factorial_gap(rows) + factorial_gap(rows.holding(trials - rows.x))
        return lambda params: pooled(params) + constant

    def estimate(self, rows: Rows, known: Params) -> Params:
        successes, failures = rows.mean(rows.x), rows.mean(known["trials"] - rows.x)
        trials = successes + failures
        return {"p": jnp.where(trials > 0, successes / trials, 0.5)}


binomial = Binomial()
