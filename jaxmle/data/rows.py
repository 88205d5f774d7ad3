"""A dataset as a family sees it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.devices import device_count
from jaxmle.special import log_ratio

# Shares of the weight that differ by less than this are equal but for rounding.
TIE = 1e-14
RUN_ROWS, BLOCK_ROWS = 2**7, 2**15


def _is_one_cpu() -> bool:
    return jax.default_backend() == "cpu" and device_count() == 1


class Rows(NamedTuple):
    """Weighted values of one variable. Rows of zero weight repeat a value that counts."""

    x: Array
    weights: Array | None

    @property
    def total(self) -> Array:
        if self.weights is None:
            return jnp.array(float(len(self.x)))
        return self._summed(lambda rows: rows._sum(1.0))

    @property
    def is_unweighted(self) -> bool:
        """Does every row count once, but for padding? Boolean weights mark nothing else."""
        return self.weights is None or self.weights.dtype == bool

    @property
    def size(self) -> Array:
        """The total, but no less than the number of rows, so that small weights relax nothing."""
        if self.weights is None or self.is_unweighted:
            return self.total
        return jnp.maximum(self.total, jnp.sum(jnp.where(self.weights > 0, 1.0, 0.0)))

    def mean(self, values: ArrayLike) -> Array:
        """The weighted mean of one value per row, or of one value for them all."""
        if jnp.ndim(values) == 0:
            return jnp.asarray(values)
        return self._sum(values) / self.total

    def means(self, terms: Callable[[Array], Any]) -> Any:
        """The mean of each array in `terms(x)`, which must treat every row alike."""
        if not self._is_long:
            return jax.tree.map(self.mean, terms(self.x))

        def sums(block: Rows) -> Any:
            return jax.tree.map(block._sum, terms(block.x))

        return jax.tree.map(lambda found: found / self.total, self._summed(sums))

    def _sum(self, values: ArrayLike) -> Array:
        weights = jnp.ones(len(self.x)) if self.weights is None else self.weights
        terms = (weights * values).astype(float)
        run = len(terms) if len(terms) % RUN_ROWS else RUN_ROWS
        if run > 8 * RUN_ROWS or not _is_one_cpu():  # a long product would gather rounding
            return jnp.sum(terms)
        # XLA would merge a formula into a plain sum, where it runs far slower.
        return jnp.sum(terms.reshape(-1, run) @ jnp.ones(run))

    @property
    def _is_long(self) -> bool:
        """On a CPU, XLA stores each array before it sums it. Those of a block stay in the cache."""
        return len(self.x) > 4 * BLOCK_ROWS and _is_one_cpu()

    def _summed(self, sums: Callable[["Rows"], Any]) -> Any:
        """`sums(self)`, a block at a time if the rows are many."""
        if not self._is_long:
            return sums(self)

        def of_block(first: Any, length: int = BLOCK_ROWS) -> Any:
            return sums(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, length), self))

        blocks, rest = divmod(len(self.x), BLOCK_ROWS)
        found = jax.tree.map(jnp.sum, lax.map(of_block, jnp.arange(blocks) * BLOCK_ROWS))
        return jax.tree.map(jnp.add, found, of_block(blocks * BLOCK_ROWS, rest)) if rest else found

    def reweighted(self, factors: Array) -> "Rows":
        """These rows with their weights multiplied, row by row or all alike."""
        if factors.ndim == 0:
            return self
        return Rows(self.x, factors if self.weights is None else self.weights * factors)

    def average(self) -> Array:
        """The mean of x: exact for constant data, and unharmed by a large offset."""
        least = jnp.min(self.x)
        return least + self.means(lambda x: x - least)

    def deviation(self, centre: ArrayLike) -> Array:
        """The root mean square distance from `centre`."""
        if jnp.ndim(centre):
            return jnp.sqrt(self.mean((self.x - centre) ** 2))
        return jnp.sqrt(self.means(lambda x: (x - centre) ** 2))

    def holding(self, x: Array) -> "Rows":
        """Other values with the same weights."""
        return Rows(x, self.weights)

    def logs(self) -> tuple[Array, "Rows"]:
        """The largest value, and the logs of each over it, which keep their digits at an offset."""
        top = jnp.max(self.x)
        return top, self.holding(log_ratio(self.x, top))

    def quantile(self, share: ArrayLike) -> Array:
        """The weighted quantile; where it falls in a gap between two values, their middle."""

        def share_up_to(value: Array) -> Array:
            return self.mean(jnp.where(self.x <= value, 1.0, 0.0))

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            # Halve the range, then draw the new end in to the nearest value that is left.
            low, high = ends
            middle = low / 2 + high / 2
            middle = jnp.where(middle < high, middle, low)
            below = jnp.max(jnp.where(self.x <= middle, self.x, low))
            enough = share_up_to(middle) >= share - TIE
            return jnp.where(enough, low, next_after(middle)), jnp.where(enough, below, high)

        def next_after(value: Array) -> Array:
            return jnp.min(jnp.where(self.x > value, self.x, jnp.inf))

        # XLA's sort is many times slower than these few passes.
        ends = jnp.min(self.x), jnp.max(self.x)
        finite = jnp.isfinite(ends[1] - ends[0])
        lower = lax.while_loop(lambda ends: finite & (ends[0] < ends[1]), halve, ends)[0]
        return jnp.where(
            share_up_to(lower) <= share + TIE, lower / 2 + next_after(lower) / 2, lower
        )
