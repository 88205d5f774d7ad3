from collections.abc import Iterator, Mapping
from typing import Any

from jax import Array

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.family import Family, MeanLogProb, counts
from jaxmle.model import Params
from jaxmle.special import log_poisson


class Poisson(Family):
    """Counts with mean `rate`."""

    name = "poisson"
    params = {"rate": positive()}
    discrete = True
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_poisson(x, params["rate"])

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        return counts(x)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        mean = rows.average()
        constant = rows.mean(log_poisson(rows.x, mean)) - log_poisson(mean, mean)
        return lambda params: log_poisson(mean, params["rate"]) + constant

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"rate": rows.average()}


poisson = Poisson()
