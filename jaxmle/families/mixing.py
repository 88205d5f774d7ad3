"""A finite mixture of one family, and the rule for when a component has collapsed."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import Constraint, Simplex
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.compound import Compound, log_sum, summed_tails
from jaxmle.families.everywhere import log_tails
from jaxmle.families.family import Family, Obstacle
from jaxmle.model import Params
from jaxmle.special import Pair, log1p
from jaxmle.status import Status

LOCATIONS = ("loc", "mu", "mean")  # the parameters that put components in order
LEAST_COUNT = 2.5
NARROW_SHARE = 0.02
# The tightest of all chance clusters gains about log(n) + 5.
LEAST_NARROW_GAIN = 20.0


class Mixture(Compound):
    """`k` components. Each parameter has them along its first axis."""

    def __init__(self, family: Family, k: int, searches: int) -> None:
        super().__init__(family)
        self.k, self.searches = k, searches
        self.name = f"{k}-component {family.name} mixture"
        each = {name: Constraint(c.low, c.high, (k,)) for name, c in family.params.items()}
        self.params = {"weight": Simplex(0.0, np.inf, (k,)), **each}
        fewer = f"The data does not support {k} components: "
        self.endings = (
            Obstacle(
                self.has_collapsed,
                fewer + "in every search, one of them vanished or collapsed onto a few points. "
                "Use fewer components.",
            ),
            Obstacle(
                self.has_twins,
                fewer + "the best fit has two that coincide. Use fewer components.",
                status=Status.NOT_IDENTIFIED,
            ),
        )

    @property
    def recipe(self) -> tuple[Any, ...]:
        return self.family, self.k, self.searches

    def each(self, function: Callable[[Params], Any], params: Params) -> Any:
        """`function` of each component's parameters, stacked along a first axis."""
        own = {name: jnp.asarray(params[name]) for name in self.family.params}
        return jax.vmap(lambda own: function({**params, **own}))(own)

    def weighted(self, function: Callable[[Params], Any], params: Params) -> Any:
        """`each` for logs of probabilities, with each component's log weight added."""
        weights = jnp.asarray(params["weight"])
        logs = jnp.log(weights / weights.sum(axis=0))
        return jax.tree.map(
            lambda terms: jax.vmap(jnp.add)(logs, terms), self.each(function, params)
        )

    def log_terms(self, params: Params, x: Array) -> Array:
        return self.weighted(lambda own: self.inner_log_prob(own, x), params)

    def log_prob(self, params: Params, x: Array) -> Array:
        return log_sum(self.log_terms(params, x))

    def log_tails(self, params: Params, x: Array) -> Pair:
        if self.period is None:
            return summed_tails(*self.weighted(lambda own: log_tails(self.family, own, x), params))
        x = x + jnp.zeros_like(self.log_prob(params, x))
        low, high = (jnp.full_like(x, end) for end in self.ends(params))
        arcs = [self.log_between(params, *ends)[None] for ends in [(low, x), (x, high)]]
        return summed_tails(*arcs)

    def log_between(self, params: Params, lower: Array, upper: Array | None) -> Array:
        return log_sum(
            self.weighted(lambda own: self.family.log_between(own, lower, upper), params)
        )

    def ends(self, params: Params) -> tuple[Any, Any]:
        if self.period is not None:
            return -self.period / 2, self.period / 2
        low, high = self.each(lambda own: jnp.broadcast_arrays(*self.family.ends(own)), params)
        return low.min(axis=0), high.max(axis=0)

    def fold(self, params: Params, x: Array) -> Array:
        if self.period is None:
            return x
        turned = x - self.period * jnp.round(x / self.period)
        return jnp.where(jnp.isinf(x), x, jnp.clip(turned, *self.ends(params)))

    def sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        uniforms = rng.random(shape)
        chosen = sum(uniforms >= share for share in itertools.accumulate(params["weight"][:-1]))
        own = {name: np.choose(chosen, params[name]) for name in self.family.params}
        draws = self.family.sample({**params, **own}, rng, shape)
        if draws is None or self.period is None:
            return draws
        return (draws + self.period / 2) % self.period - self.period / 2

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        return self.family.rules(x, {name: fixed[name] for name in self.given})

    def units(self, params: Params) -> Params:
        return self.each(self.family.units, params)

    def canonical(self, params: Params) -> Params:
        own = self.each(lambda own: self.family.canonical(own), params)
        weight = params["weight"] / params["weight"].sum()
        return {**params, "weight": weight, **{name: own[name] for name in self.family.params}}

    def shares(self, params: Params, rows: Rows) -> Array:
        """The probability that each row came from each component."""
        return jax.nn.softmax(self.log_terms(params, rows.x), axis=0)

    def has_collapsed(self, params: Params, rows: Rows) -> Array:
        """Does a component rest on too few points to be more than an accident of the sample?"""

        def collapsed(shares: Array) -> Array:
            count, own = rows.size * rows.mean(shares), rows.reweighted(shares)
            if self.discrete:  # whose likelihood is bounded, however narrow a component is
                return count <= LEAST_COUNT
            mode = rows.x[jnp.argmax(jnp.asarray(own.weights))]
            spike = own.mean(rows.x != mode) < 1e-3
            narrow = own.deviation(own.mean(rows.x)) < NARROW_SHARE * spread
            # What the log likelihood would lose if the other components took this one's weight.
            kept = log1p(-jnp.minimum(shares, 1 - 1e-15))
            gain = rows.size * (jnp.log1p(-count / rows.size) - rows.mean(kept))
            return (count <= LEAST_COUNT) | spike | (narrow & (gain < LEAST_NARROW_GAIN))

        spread = rows.deviation(rows.average())
        return jnp.any(jax.vmap(collapsed)(self.shares(params, rows)))

    def has_twins(self, params: Params, rows: Rows) -> Array:
        """Are two components so alike that no row can tell them apart?"""
        logs = self.each(lambda own: self.inner_log_prob(own, rows.x), params)
        first, second = np.triu_indices(self.k, 1)
        shares = self.shares(params, rows)
        gaps = jnp.minimum(jnp.abs(logs[first] - logs[second]), 1.0)
        held = shares[first] + shares[second]
        return jnp.any(jax.vmap(rows.mean)(held * (gaps - 1e-3)) < 0)
