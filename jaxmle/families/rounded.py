"""A family with its kinks and cliffs rounded off, for an optimiser to follow as they sharpen."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.families.everywhere import log_tails
from jaxmle.families.family import Family
from jaxmle.model import Params
from jaxmle.special import Pair
from jaxmle.special.forward import forward

WIDTH = "width of the rounding"


class Rounded(Family):
    """`family`, rounded over `params[WIDTH]`, which for a kink is relative.

    An abrupt family keeps its support, but its density falls to zero within that far of an end.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.name, self.params = family, family.name, family.params

    @property
    def rounded(self) -> Family:
        return self

    def log_prob(self, params: Params, x: Array) -> Array:
        if self.family.smoothed_log_prob is not None:
            return self.family.smoothed_log_prob(params, x, params[WIDTH])
        return forward(self._tapered_log_prob, self.params, params, x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return log_tails(self.family, params, self._inside(params, x) if self.family.abrupt else x)

    def _tapered_log_prob(self, params: Params, x: Array) -> Array:
        inside, slope = jax.jvp(lambda x: self._inside(params, x), [x], [jnp.ones_like(x)])
        return self.family.log_prob(params, inside) + jnp.log(slope)

    def _inside(self, params: Params, x: Array) -> Array:
        """A smooth map onto the support that is level at its ends, and elsewhere linear."""
        low, high = self.family.ends(params)
        width = params[WIDTH]

        def eased(gap: Array) -> Array:
            share = jnp.where(gap > 0, gap / width, 0.0)
            return jnp.where(share < 1, width * share**2 * (1 - share / 3), gap - width / 3)

        above, below = eased(x - low), eased(high - x)
        stretch = jnp.where(jnp.isinf(high - low), 1.0, (high - low) / (above + below))
        inside = jnp.where(above < below, low + above * stretch, high - below * stretch)
        return jnp.where(jnp.isinf(x), x, inside)
