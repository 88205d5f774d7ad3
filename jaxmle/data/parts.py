"""Censored and truncated rows, sorted by the function that each one needs."""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle.data.arrays import namespace
from jaxmle.data.rules import Rule
from jaxmle.data.sample import WINDOW_ENDS, Sample


class Domain(NamedTuple):
    """Where a family's values can lie, whatever its parameters."""

    family: str
    low: Any
    high: Any
    discrete: bool
    holds_low: bool
    """Whether `low` itself has some probability."""
    period: float | None

    def tidied(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        """The same interval, with whole ends for counts, and open where it leaves nothing out."""
        xp = namespace(lower, upper, self.high)
        if self.discrete:
            lower, upper = xp.floor(lower), xp.floor(upper)
        below = lower < self.low if self.holds_low else lower <= self.low
        return xp.where(below, -np.inf, lower), xp.where(upper >= self.high, np.inf, upper)

    def is_empty(self, lower: Any, upper: Any) -> Any:
        """Does this tidied interval hold no possible value?"""
        below = upper < self.low if self.holds_low else upper <= self.low
        return below | (lower >= self.high) | (lower >= upper)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parts:
    """A dataset's log likelihood as two weighted sums. A part with no rows may be None.

    Each row adds the log probability of its value or interval, and takes away that of its window.
    So a window is one more interval, with a negative weight.
    """

    exact: Sample | None
    """Values, which need the density."""
    intervals: Sample | None
    """These need the tails."""
    truncated: bool = field(metadata={"static": True})
    all_open: bool = field(default=False, metadata={"static": True})
    """Whether the intervals are known to have no upper ends, so that one tail is enough."""
    merged: bool = field(default=False, metadata={"static": True})
    """Whether each part's rows are in order and distinct, and any padding comes last."""

    @property
    def present(self) -> list[Sample]:
        return [part for part in (self.exact, self.intervals) if part is not None]

    @property
    def per_row(self) -> dict[str, Any]:
        """Those of one part, for their names."""
        return self.present[0].per_row

    def map(self, function: Callable[[Sample], Sample | None]) -> "Parts":
        exact, intervals = (part and function(part) for part in (self.exact, self.intervals))
        return replace(self, exact=exact, intervals=intervals)


def interval_rules(domain: Domain, sample: Sample) -> Iterator[Rule]:
    """What censored rows and windows must satisfy, for one dataset or a batch."""
    lower, upper = sample.ends
    censored = lower != upper
    if sample.upper is not None:
        open_end = "For an open end use -inf or inf, and for a missing row, NaN at both ends."
        yield Rule((lower != lower) != (upper != upper), "half-missing", open_end)
        yield Rule(lower > upper, "reversed", "The lower end must not be above the upper.")
        yield from _arc_rules(domain, lower, upper, "data")
        advice = f"The {domain.family} family has no value with lower < X <= upper."
        yield Rule(censored & domain.is_empty(*domain.tidied(lower, upper)), "impossible", advice)
    if sample.window is None:
        return
    low, high = sample.window
    for end, what in zip(sample.window, WINDOW_ENDS, strict=True):
        yield Rule(end != end, "missing", "For an open end, use -inf or inf.", what)
    yield Rule(low >= high, "reversed", "A window needs low < high.", WINDOW_ENDS[0])
    yield from _arc_rules(domain, low, high, WINDOW_ENDS[0])
    has_mass = domain.discrete | (domain.holds_low & (lower == domain.low))
    outside = (lower < low) | (upper > high) | ((lower == low) & has_mass)
    outside |= domain.is_empty(*domain.tidied(low, high))
    if sample.upper is not None:
        unseen = domain.is_empty(*_seen(domain, sample))
        outside = namespace(outside, unseen).where(censored, unseen, outside)
    advice = "It lies outside its window: truncate=(low, high) says that low < X <= high."
    yield Rule(outside, "unobservable", advice)


def _arc_rules(domain: Domain, lower: Any, upper: Any, what: str) -> Iterator[Rule]:
    if domain.period is not None:
        advice = (
            f"The {domain.family} family lies on a circle, where an interval needs two finite "
            "ends, at most one turn apart."
        )
        yield Rule(upper > lower + domain.period * (1 + 1e-12), "open or overlong", advice, what)


def _seen(domain: Domain, sample: Sample) -> tuple[Any, Any]:
    """The part of each row's interval that lies in its window."""
    lower, upper = sample.ends
    if sample.window is not None:
        xp = namespace(sample)
        lower, upper = xp.maximum(lower, sample.window[0]), xp.minimum(upper, sample.window[1])
    return domain.tidied(lower, upper)


def split(domain: Domain, sample: Sample, drop_missing: bool, is_checked: bool = False) -> Parts:
    """Parts that still have a place for every row, with zero weight where it is in another part.

    A row that breaks an interval rule becomes an exact NaN, which the engine refuses in turn.
    """
    xp = namespace(sample, domain.high)
    weights = xp.ones(sample.data.shape) if sample.weights is None else sample.weights
    if drop_missing:
        weights = xp.where(sample.missing_of_family(), 0.0, weights)
    broken = [] if is_checked else [rule.broken for rule in interval_rules(domain, sample)]
    bad = functools.reduce(operator.or_, broken, ~(weights >= 0))
    is_exact = bad | (sample.data == sample.ends[1])
    values = xp.where(bad, np.nan, sample.data)
    exact = Sample(values, xp.where(is_exact, weights, 0.0), sample.per_row)

    intervals = []
    if sample.upper is not None:
        lower, upper = _seen(domain, sample)
        intervals.append(Sample(lower, xp.where(is_exact, 0.0, weights), sample.per_row, upper))
    if sample.window is not None:
        intervals.append(_windows(domain, sample, xp.where(bad, 0.0, weights)))
    if not intervals:
        return Parts(exact, None, False)
    joined = intervals[0]
    if intervals[1:]:
        joined = jax.tree.map(lambda *arrays: xp.concatenate(arrays, axis=-1), *intervals)
    all_open = xp is np and not np.count_nonzero((joined.upper < np.inf) * joined.weights)
    return Parts(exact, joined, sample.window is not None, all_open)


def _windows(domain: Domain, sample: Sample, weights: Any) -> Sample:
    assert sample.window is not None
    xp = namespace(sample, weights)
    low, high = xp.broadcast_arrays(*domain.tidied(*sample.window))
    if low.shape[-1] == 1 and not sample.per_row:
        weights = weights.sum(axis=-1, keepdims=True)
    weights = xp.where((low == -np.inf) & (high == np.inf), 0.0, -weights)
    low, high, weights = xp.broadcast_arrays(low, high, weights)
    return Sample(low, weights, sample.per_row, high)


def merged(part: Sample, padded_length: Callable[[int], int]) -> Sample | None:
    """The rows that count, in order, with equal ones merged. NumPy only; a batch stays stacked."""
    batch, length = part.weights.shape[:-1], part.weights.shape[-1]
    [used] = part.weights.reshape(-1, length).any(axis=0).nonzero()
    if not used.size:
        return None
    columns, structure = jax.tree.flatten(part._replace(weights=None))
    weights, *columns = (a.reshape(-1, length).take(used, 1) for a in [part.weights, *columns])
    # A window must not cancel a row, which would then be lost from the count.
    keys = [key for key in [*columns[:0:-1], weights < 0] if np.count_nonzero(key != key[:, :1])]
    first = np.where(weights == 0, np.nan, columns[0])  # NaN sorts last
    order = np.lexsort([*keys, first]) if keys else first.argsort()
    order += len(used) * np.arange(len(order))[:, None]
    weights = weights.take(order)
    fresh = np.ones(order.shape, bool)
    fresh[:, 1:] = functools.reduce(
        operator.or_, (key[:, 1:] != key[:, :-1] for key in (a.take(order) for a in [first, *keys]))
    )
    fresh &= weights != 0
    places = np.maximum(fresh.cumsum(axis=1) - 1, 0)
    room = padded_length(int(places[:, -1].max()) + 1)
    places += room * np.arange(len(order))[:, None]
    sources, targets = order[fresh], places[fresh]

    def placed(column: np.ndarray) -> np.ndarray:
        result = np.zeros((*batch, room))
        result.put(targets, column.take(sources))
        return result

    totals = np.bincount(places.ravel(), weights.ravel(), len(order) * room).reshape(*batch, room)
    return jax.tree.unflatten(structure, map(placed, columns))._replace(weights=totals)
