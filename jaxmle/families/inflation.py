"""A family with extra zeros."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import interval
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.compound import Compound, log_sum, summed_tails
from jaxmle.families.everywhere import log_tails, quantile
from jaxmle.families.family import Family, Limit, Obstacle, Region
from jaxmle.model import Params
from jaxmle.special import Pair
from jaxmle.status import Status

ALL_ZEROS = Obstacle(
    lambda params, rows: jnp.all(rows.x == 0),
    "Every value is zero, which says nothing about the values that are not.",
    {"zero_prob": 1},
    Status.NOT_IDENTIFIED,
)


class ZeroInflated(Compound):
    """0 with probability `zero_prob`, and otherwise a draw from `family`."""

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.name = f"zero-inflated {family.name}"
        self.params = {"zero_prob": interval(0, 1), **family.params}
        self.support = 0, family.support[1]
        self.endings = (ALL_ZEROS, *map(self._inherited, family.endings))

    @property
    def holds_low_end(self) -> bool:
        return True

    def log_prob(self, params: Params, x: Array) -> Array:
        others = self.inner_log_prob(params, x)
        if not self.discrete:  # a density is nothing beside a mass
            others = jnp.where(x == 0, -jnp.inf, others)
        return log_sum(_terms(params, x == 0, others))

    def log_tails(self, params: Params, x: Array) -> Pair:
        below, above = log_tails(self.family, params, x)
        return summed_tails(_terms(params, True, below), _terms(params, False, above))

    def log_between(self, params: Params, lower: Array, upper: Array | None) -> Array:
        return log_sum(_terms(params, lower < 0, self.family.log_between(params, lower, upper)))

    def support_given(self, fixed: Params) -> tuple[Any, Any]:
        return 0, self.family.support_given(fixed)[1]

    def ends(self, params: Params) -> tuple[Any, Any]:
        return 0, self.family.ends(params)[1]

    def quantile(self, params: Params, q: Array) -> Array:
        if self.discrete:
            return super().quantile(params, q)
        rest = (q - params["zero_prob"]) / (1 - params["zero_prob"])
        return jnp.where(rest > 0, quantile(self.family, params, rest), 0.0)

    def sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        others = self.family.sample(params, rng, shape)
        return None if others is None else others * (rng.random(shape) >= params["zero_prob"])

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        for rule in self.family.rules(x, fixed):
            yield rule._replace(broken=rule.broken & (x != 0))

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        # Every zero is an extra one; or for counts, few of them are.
        zeros = jnp.clip(rows.mean(rows.x == 0), 0.5 / rows.size, 1 - 0.5 / rows.size)
        choices = [(zeros, _nonzero(rows)), (zeros / 10, rows)][: 1 + self.discrete]
        return [
            {**start, "zero_prob": share}
            for share, others in choices
            for start in self.family.starts(others, known)
        ]

    def units(self, params: Params) -> Params:
        return self.family.units(params)

    def _inherited(self, ending: Limit | Obstacle) -> Limit | Obstacle:
        def others(rows: Rows) -> Rows:
            return rows if self.discrete else _nonzero(rows)

        def of_others(region: Region) -> Region:
            return lambda params, rows: region(params, others(rows))

        if isinstance(ending, Obstacle):
            needs = ending.needs
            return ending._replace(
                region=of_others(ending.region), needs=lambda rows: needs(others(rows))
            )
        return ending._replace(
            family=ZeroInflated(ending.family),
            keeps={**ending.keeps, "zero_prob": "zero_prob"},
            near=ending.near and of_others(ending.near),
        )


def _terms(params: Params, holds_zero: Any, others: Array) -> Array:
    extra = jnp.where(holds_zero, jnp.log(params["zero_prob"]), -jnp.inf)
    return jnp.stack(jnp.broadcast_arrays(extra, jnp.log1p(-params["zero_prob"]) + others))


def _nonzero(rows: Rows) -> Rows:
    zero = rows.x == 0
    return rows.reweighted(jnp.where(zero, 0.0, 1.0)).holding(jnp.where(zero, rows.x.max(), rows.x))
