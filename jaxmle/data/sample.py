"""A dataset with its weights and fixed values."""

from typing import Any, NamedTuple

import jax
import numpy as np


class Sample(NamedTuple):
    """One dataset. Its methods work on NumPy and JAX arrays alike."""

    data: Any
    """A vector for a family; any pytree of arrays for a custom model."""
    weights: Any
    """None when every row counts once."""
    per_row: dict[str, Any]
    """Fixed values that differ from row to row."""

    @property
    def length(self) -> int:
        """The number of rows in the longest array of the data."""
        return max((leaf.shape or (1,))[0] for leaf in jax.tree.leaves(self.data))

    def named(self) -> dict[str, Any]:
        """Every array, by the name that messages give it."""
        leaves = jax.tree.leaves_with_path(self.data)
        arrays = {"data" + jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        return arrays | self.per_row | ({} if self.weights is None else {"weights": self.weights})

    def map_rows(self, function: Any, length: int) -> "Sample":
        """Apply `function` to every array that has one entry for each of `length` rows."""
        return jax.tree.map(lambda a: function(a) if a.shape[:1] == (length,) else a, self)

    def missing(self, length: int) -> Any:
        """The rows with a NaN anywhere."""
        found = np.zeros(length, bool)
        for array in jax.tree.leaves(self):
            if array.shape[:1] == (length,):
                found = found | (array != array).any(axis=tuple(range(1, array.ndim)))
        return found
