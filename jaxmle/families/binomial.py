from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import interval
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.family import Family, MeanLogProb, counts
from jaxmle.model import Params
from jaxmle.special import log_poisson


class Binomial(Family):
    """Successes in `trials` independent tries, each with probability `p`."""

    name = "binomial"
    params = {"p": interval(0, 1)}
    given = ("trials",)
    discrete = True
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        # Two Poisson counts, given their sum: no log factorials to cancel.
        p, trials = params["p"], params["trials"]
        both = log_poisson(x, trials * p) + log_poisson(trials - x, trials * (1 - p))
        return both - log_poisson(trials, trials)

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        yield from counts(fixed["trials"], "trials")
        yield from counts(x)
        yield Rule(x > fixed["trials"], "excessive", "There cannot be more successes than trials.")

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        best = {**self.estimate(rows, fixed), "trials": fixed["trials"]}
        trials = rows.mean(fixed["trials"])

        def pooled(params: Params) -> Array:
            return self.log_prob({"p": params["p"], "trials": trials}, trials * best["p"])

        constant = rows.mean(self.log_prob(best, rows.x)) - pooled(best)
        return lambda params: pooled(params) + constant

    def estimate(self, rows: Rows, known: Params) -> Params:
        successes, failures = rows.mean(rows.x), rows.mean(known["trials"] - rows.x)
        trials = successes + failures
        return {"p": jnp.where(trials > 0, successes / trials, 0.5)}


binomial = Binomial()
