"""A family with its kinks and cliffs rounded off, for an optimiser to follow as they sharpen."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.families.everywhere import log_tails
from jaxmle.families.family import Family
from jaxmle.model import Params
from jaxmle.special import Pair, magnitude
from jaxmle.special.forward import forward

WIDTH = "width of the rounding"


class Rounded(Family):
    """`family`, rounded over the relative width `params[WIDTH]`.

    An abrupt support is stretched over the whole line, so that every value is possible.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.name, self.params = family, family.name, family.params

    @property
    def rounded(self) -> Family:
        return self

    def log_prob(self, params: Params, x: Array) -> Array:
        if self.family.smoothed_log_prob is not None:
            return self.family.smoothed_log_prob(params, x, params[WIDTH])
        return forward(self._stretched_log_prob, self.params, params, x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return log_tails(self.family, params, self._inside(params, x) if self.family.abrupt else x)

    def _stretched_log_prob(self, params: Params, x: Array) -> Array:
        inside, slope = jax.jvp(lambda x: self._inside(params, x), [x], [jnp.ones_like(x)])
        return self.family.log_prob(params, inside) + jnp.log(slope)

    def _inside(self, params: Params, x: Array) -> Array:
        """x clipped to the support, with the corners of the clip rounded."""
        low, high = self.family.ends(params)
        units = list(self.family.units(params).values()) or [jnp.minimum(abs(low), abs(high)) + 1]
        width = params[WIDTH] * units[0] / 16

        def corner(end: Array) -> Array:
            gap = magnitude(x - end) / width
            return jnp.where(jnp.isinf(end), 0.0, width / 2 / (jnp.sqrt(1 + gap * gap) + gap))

        return jnp.where(x < low, low, jnp.where(x >= high, high, x)) + (corner(low) - corner(high))
