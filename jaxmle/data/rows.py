"""A dataset as a family sees it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Shares of the weight that differ by less than this are equal but for rounding.
TIE = 1e-14


class Rows(NamedTuple):
    """Weighted values of one variable. Rows of zero weight repeat a value that counts."""

    x: Array
    weights: Array | None

    @property
    def total(self) -> Array:
        return jnp.array(float(len(self.x))) if self.weights is None else jnp.sum(self.weights)

    def mean(self, values: ArrayLike) -> Array:
        """The weighted mean of one value per row, or of one value for them all."""
        if jnp.ndim(values) == 0:
            return jnp.asarray(values)
        return jnp.sum(values if self.weights is None else self.weights * values) / self.total

    def reweighted(self, factors: Array) -> "Rows":
        """These rows with their weights multiplied, row by row or all alike."""
        if factors.ndim == 0:
            return self
        return Rows(self.x, factors if self.weights is None else self.weights * factors)

    def average(self) -> Array:
        """The mean of x: exact for constant data, and unharmed by a large offset."""
        least = jnp.min(self.x)
        return least + self.mean(self.x - least)

    def median(self) -> Array:
        """The weighted median; where half the weight lies on each side of a gap, its middle."""

        def share_up_to(value: Array) -> Array:
            return self.mean(jnp.where(self.x <= value, 1.0, 0.0))

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            # Halve the range, then draw the new end in to the nearest value that is left.
            low, high = ends
            middle = low / 2 + high / 2
            middle = jnp.where(middle < high, middle, low)
            below = jnp.max(jnp.where(self.x <= middle, self.x, low))
            enough = share_up_to(middle) >= 0.5 - TIE
            return jnp.where(enough, low, next_after(middle)), jnp.where(enough, below, high)

        def next_after(value: Array) -> Array:
            return jnp.min(jnp.where(self.x > value, self.x, jnp.inf))

        # XLA's sort is many times slower than these few passes.
        ends = jnp.min(self.x), jnp.max(self.x)
        finite = jnp.isfinite(ends[1] - ends[0])
        lower = lax.while_loop(lambda ends: finite & (ends[0] < ends[1]), halve, ends)[0]
        return jnp.where(share_up_to(lower) <= 0.5 + TIE, lower / 2 + next_after(lower) / 2, lower)
