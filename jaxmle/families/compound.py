"""What families that are built from another one share."""

import copy
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.families.family import Family
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log_ratio
from jaxmle.special.forward import forward

_NONE = -1e30  # the log of no probability, with finite derivatives


class Compound(Family):
    """A weighted sum of distributions, some of which are of `family`."""

    def __init__(self, family: Family) -> None:
        self.family = family = copy.copy(family)  # it is compiled in, and the caller may reset it
        self.given, self.support, self.period = family.given, family.support, family.period
        self.discrete = family.discrete

    @property
    def recipe(self) -> tuple[Any, ...]:
        """The arguments that build it."""
        return (self.family,)

    @property
    def rounded(self) -> Family | None:
        inner = self.family.rounded
        return None if inner is None else type(self)(inner, *self.recipe[1:])

    @property
    def abrupt(self) -> bool:
        return self.family.abrupt

    @property
    def kinks(self) -> tuple[str, ...]:
        return self.family.kinks

    def support_given(self, fixed: Params) -> tuple[Any, Any]:
        return self.family.support_given(fixed)

    def given_rules(self, fixed: Any) -> Any:
        return self.family.given_rules(fixed)

    def check_tails(self, params: Any) -> None:
        self.family.check_tails(params)

    def inner_log_prob(self, params: Params, x: Array) -> Array:
        """The log density of `family`, with finite derivatives where another term covers for it."""
        return forward(self._floored_log_prob, self.family.params, params, x)

    def _floored_log_prob(self, params: Params, x: Array) -> Array:
        (low, high), x = self.family.ends(params), self.family.fold(params, x)
        value = self.family.log_prob(params, x)
        return jnp.where((value > _NONE) & (low <= x) & (x <= high), value, _NONE)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.recipe == self.recipe

    def __hash__(self) -> int:
        return hash(self.recipe)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.recipe


def log_sum(terms: Array) -> Array:
    """The log of a sum over the first axis, from the logs of its terms."""
    peak = lax.stop_gradient(jnp.maximum(jnp.max(terms, axis=0), _NONE))
    total = peak + log_ratio(jnp.sum(jnp.exp(terms - peak), axis=0), 1.0)
    return jnp.where(peak < _NONE / 2, -jnp.inf, total)


def summed_tails(below: Array, above: Array) -> Pair:
    """Both log tails, from the log terms of each."""
    below, above = log_sum(below), log_sum(above)
    return both_tails(jnp.minimum(below, above), below <= above)
