"""Observations that are known only to lie in an interval."""

from typing import Any, Self

import jax
import numpy as np

from jaxmle.data.arrays import as_array, is_traced, namespace
from jaxmle.data.rules import Rule, enforce
from jaxmle.data.sample import Sample
from jaxmle.errors import DataError


class _Arrays:
    """A pytree of its attributes, so that it can be passed through `jax.jit` and `jax.vmap`."""

    def __init_subclass__(cls) -> None:
        def rebuilt(names: Any, arrays: Any) -> Any:
            instance = object.__new__(cls)
            vars(instance).update(zip(names, arrays, strict=True))
            return instance

        jax.tree_util.register_pytree_node(
            cls, lambda self: (tuple(vars(self).values()), tuple(vars(self))), rebuilt
        )

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={array!r}" for name, array in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Censored(_Arrays):
    """Values with lower < X <= upper. Equal ends are an exact value, and an infinite end is open.

    The ends have one shape, or one of them is a number. For `fit_many`, each row is a dataset.

    >>> Censored.right([5, 8], observed=[True, False])
    Censored(lower=array([5., 8.]), upper=array([ 5., inf]))
    """

    def __init__(self, lower: Any, upper: Any) -> None:
        ends = as_array(lower, "lower ends"), as_array(upper, "upper ends")
        self.lower, self.upper = _paired(*ends, "lower and upper ends")

    @classmethod
    def right(cls, times: Any, observed: Any) -> Self:
        """Where `observed` is false, the value is above its time: the unit was still running."""
        return cls(*_open_unless(times, observed, np.inf))

    @classmethod
    def left(cls, values: Any, observed: Any) -> Self:
        """Where `observed` is false, the value is at most the one given: a detection limit."""
        return cls(*_open_unless(values, observed, -np.inf)[::-1])

    def sample(self) -> Sample:
        """With no interval among them, these are plain values, for which closed forms hold."""
        plain = not is_traced(self) and not np.count_nonzero(self.lower != self.upper)
        return Sample(self.lower, None, {}, None if plain else self.upper)


class Binned(_Arrays):
    """`counts[i]` values with edges[i] < X <= edges[i + 1]. The outer edges may be infinite.

    For `fit_many`, each row of `counts` is a dataset, and they may share their edges.
    """

    def __init__(self, edges: Any, counts: Any) -> None:
        edges, counts = _squeezed(as_array(edges, "edges")), _squeezed(as_array(counts, "counts"))
        wanted = (*counts.shape[:-1], counts.shape[-1] + 1) if counts.ndim else ()
        if not wanted or edges.shape not in (wanted, wanted[-1:]):
            raise DataError(
                f"Bins need one more edge than counts, but the edges have shape {edges.shape} and "
                f"the counts {counts.shape}. The order is Binned(edges, counts)."
            )
        xp = namespace(edges, counts)
        unsorted = xp.concatenate([edges[..., :1] < -np.inf, edges[..., 1:] <= edges[..., :-1]], -1)
        if not is_traced(unsorted):
            rules = [
                Rule(edges != edges, "missing", "For an open bin, use -inf or inf.", "edges"),
                Rule(unsorted, "unsorted", "Each edge must be above the one before.", "edges"),
            ]
            enforce(rules, {"edges": edges})
        self.edges = xp.broadcast_to(xp.where(unsorted, np.nan, edges), wanted)
        self.counts = counts

    def sample(self) -> Sample:
        return Sample(self.edges[..., :-1], self.counts, {}, self.edges[..., 1:])


def _open_unless(values: Any, observed: Any, infinity: float) -> tuple[Any, Any]:
    """The values, and their other ends. A row that lacks its value or its flag is missing."""
    flags = as_array(observed, "observed flags", keep_integers=True)
    values, flags = _paired(as_array(values, "values"), flags, "values and observed flags")
    xp, censored = namespace(values, flags), flags == 0
    other = xp.where(censored & (values == values), infinity, values)
    if flags.dtype == bool:
        return values, other
    unclear, is_missing = ~censored & (flags != 1), flags != flags
    if not is_traced(unclear):
        advice = "Use True or 1 for an exact value, and False or 0 for a censored one."
        rule = Rule(unclear & ~is_missing, "ambiguous", advice, "observed flags")
        enforce([rule], {"observed flags": flags})
    return xp.where(is_missing, np.nan, values), xp.where(unclear, np.nan, other)


def _paired(first: Any, second: Any, what: str) -> tuple[Any, Any]:
    if first.shape == second.shape:
        return first, second
    first, second = _squeezed(first), _squeezed(second)
    if first.ndim and second.ndim and first.shape != second.shape:
        raise DataError(f"The {what} must have one shape, not {first.shape} and {second.shape}.")
    return tuple(namespace(first, second).broadcast_arrays(first, second))


def _squeezed(array: Any) -> Any:
    """A single column as a vector."""
    return array[:, 0] if array.shape[1:] == (1,) else array
