"""A dataset with its weights, its fixed values and the way that it was observed."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

WINDOW_ENDS = ("low ends of truncate", "high ends of truncate")


def named_leaves(data: Any) -> dict[str, Any]:
    return {"data" + jax.tree_util.keystr(path): a for path, a in jax.tree.leaves_with_path(data)}


class Sample(NamedTuple):
    """One dataset. Its methods work on NumPy and JAX arrays alike."""

    data: Any
    """A vector for a family; any pytree of arrays for a custom model."""
    weights: Any
    """None when every row counts once."""
    per_row: dict[str, Any]
    """Fixed values that differ from row to row."""
    upper: Any = None
    """For censored data, the upper ends. `data` then holds the lower ones."""
    window: tuple[Any, Any] | None = None
    """For truncated data, its (low, high). Each has a value for each row, or one for them all."""

    @property
    def length(self) -> int:
        """The number of rows in the longest array of the data."""
        return max((leaf.shape or (1,))[0] for leaf in jax.tree.leaves(self.data))

    @property
    def is_partial(self) -> bool:
        """Is it censored or truncated?"""
        return self.upper is not None or self.window is not None

    @property
    def ends(self) -> tuple[Any, Any]:
        """The lower and upper ends of a family's rows, which are equal for an exact one."""
        return self.data, self.data if self.upper is None else self.upper

    def named(self) -> dict[str, Any]:
        """The data, fixed values and weights, by the names that messages give them."""
        return (
            named_leaves(self.data)
            | self.per_row
            | ({} if self.weights is None else {"weights": self.weights})
        )

    def quoted(self) -> dict[str, Any]:
        """What messages quote: for a censored row, both of its ends."""
        arrays = self.named() | dict(zip(WINDOW_ENDS, self.window or (), strict=False))
        if self.upper is not None:
            arrays["data"] = np.rec.fromarrays(self.ends)
        return arrays

    def map_rows(self, function: Any, length: int) -> "Sample":
        """Apply `function` to every array that has one entry for each of `length` rows."""
        return jax.tree.map(lambda a: function(a) if a.shape[:1] == (length,) else a, self)

    def filled(self, counts: Any = None) -> "Sample":
        """With a row that counts in the place of each that does not, whose values may be junk."""
        counts = self.weights != 0 if counts is None else counts
        first = jnp.argmax(counts)
        sample = self.map_rows(lambda a: jnp.where(counts, a.T, a[first][None].T).T, len(counts))
        return sample._replace(weights=self.weights)

    def without(self, dropped: Any) -> "Sample":
        return self._replace(
            weights=jnp.where(dropped, 0.0, 1.0 if self.weights is None else self.weights)
        )

    def missing(self, length: int) -> Any:
        """The rows with a NaN anywhere."""
        found = np.zeros(length, bool)
        for array in jax.tree.leaves(self):
            if array.shape[:1] == (length,):
                found = found | (array != array).any(axis=tuple(range(1, array.ndim)))
        return found

    def missing_of_family(self) -> Any:
        """`missing` for a family's dataset, or a batch of them.

        A row with just one end missing may be meant as open, so it is never left out.
        """
        lower, upper = self.ends
        found = functools.reduce(operator.or_, (a != a for a in jax.tree.leaves(self)))
        return found & ((lower != lower) == (upper != upper))
