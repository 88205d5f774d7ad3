"""Rules for values. Each is written once: as an error for NumPy, and as a flag under JAX."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.errors import DataError, counted


class Rule(NamedTuple):
    """The values that break a rule, and how to say so."""

    broken: Any
    adjective: str
    advice: str
    what: str = "data"
    values: Any = None
    """What to quote from, if not the array of that name."""


def finite_values(values: Any, what: str) -> Iterator[Rule]:
    yield Rule(values != values, "missing", 'Pass missing="drop" to leave such rows out.', what)
    yield Rule(abs(values) == np.inf, "infinite", "Every value must be finite.", what)


def enforce(rules: Iterable[Rule], arrays: Mapping[str, Any], rows: Any = None) -> None:
    """Raise for the first rule that is broken, quoting from the array of its name.

    `rows` gives each row's position in the user's data, when some were left out.
    """
    for broken, adjective, advice, what, values in rules:
        count = int(np.count_nonzero(broken))
        if not count:
            continue
        index = np.unravel_index(np.argmax(broken), np.shape(broken))
        value = np.broadcast_to(arrays[what] if values is None else values, np.shape(broken))[index]
        value = value.item() if isinstance(value, np.generic) else value
        if index and rows is not None and len(broken) == len(rows):
            index = (rows[index[0]], *index[1:])
        position = ", ".join(map(str, index))
        place = f", {'the first ' * (count > 1)}at position {position}" if index else ""
        raise DataError(
            f"Found {counted(count, adjective + ' value')} in the {what}{place}: "
            f"{value!r:.60}. {advice}"
        )


def are_kept(rules: Iterable[Rule]) -> Array:
    """Whether no rule is broken. Flags of one shape are merged, to take one pass together."""
    by_shape: dict[tuple[int, ...], Any] = {}
    for rule in rules:
        shape = jnp.shape(rule.broken)
        by_shape[shape] = by_shape.get(shape, False) | rule.broken
    return ~functools.reduce(operator.or_, map(jnp.any, by_shape.values()), jnp.array(False))


def within(x: Any, low: float, high: float, strictly: bool, family: str) -> Iterator[Rule]:
    """The rules for a family's support."""
    advice = f"The {family} family needs values from {low:g} " + (
        "up." if high == np.inf else f"to {high:g}."
    )
    on_end = (
        "Such a value has a density of zero or infinity, so there is no maximum. If it was "
        "rounded or fell past a detection limit, give the interval that holds it with jm.Censored. "
        f"Otherwise fit the {family} family to the other values alone, or for true zeros, fit "
        "jm.zero_inflated(family)."
    )
    if low > -np.inf:
        yield Rule(x < low, "negative" if low == 0 else "impossible", advice)
        if strictly:  # XLA reads a subnormal number as 0
            yield Rule(x - low < np.finfo(float).tiny, "zero" if low == 0 else "boundary", on_end)
    if high < np.inf:
        yield Rule(x > high, "impossible", advice)
        if strictly:
            yield Rule(x == high, "boundary", on_end)


def counts(x: Any, what: str = "data") -> Iterator[Rule]:
    yield Rule(x != x.round(), "fractional", "Counts must be whole numbers.", what)
