"""Datasets drawn from a fit, and observed as its own data was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxmle import distribution
from jaxmle.data import survival
from jaxmle.data.arrays import as_tree
from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import SOLVERS_KEPT, arithmetic
from jaxmle.engine.pose import observations
from jaxmle.engine.task import Task
from jaxmle.families.family import Family
from jaxmle.inference.asking import stacked
from jaxmle.model import Model

if TYPE_CHECKING:
    from jaxmle.result import Fit

MOST_DRAWN_ROWS = 10_000_000
REJECTION_ROUNDS = 40


class Scheme(NamedTuple):
    """How to make more datasets like one."""

    shared: Sample
    """What they all have in common, with None for the rest."""
    draw: Callable[[np.random.Generator, int], Sample]
    """The rest, for a number of datasets."""
    rows: int

    def completed(self, drawn: Sample) -> Sample:
        count = len(jax.tree.leaves(drawn)[0])
        shared = stacked(self.shared, count)
        return Sample._make(both[both[0] is None] for both in zip(drawn, shared, strict=True))


def varying(data: Any = None, weights: Any = None, upper: Any = None) -> Sample:
    return Sample(data, weights, None, upper)  # type: ignore[arg-type]


def by_resampling(fit: Fit) -> Scheme:
    """The same rows, each counted as often as it is drawn with replacement."""
    task = fit._checked_task()
    weights = row_weights(fit, task, "A nonparametric bootstrap")
    total, length = _whole_total(weights), len(weights)

    def draw(rng: np.random.Generator, count: int) -> Sample:
        if total > length or np.ptp(weights):
            return varying(weights=rng.multinomial(total, weights / weights.sum(), count) * 1.0)
        picks = rng.integers(length, size=(count, total)) + length * np.arange(count)[:, None]
        return varying(
            weights=np.bincount(picks.ravel(), minlength=count * length).reshape(count, -1) * 1.0
        )

    return Scheme(task.sample._replace(weights=None), draw, length)


def row_weights(fit: Fit, task: Task, what: str) -> np.ndarray:
    length: int | None = task.sample.length
    if isinstance(fit.model, Model):
        with arithmetic():
            length = observations(fit.model, task)
    if length is None:
        raise TypeError(f"{what} needs log_prob to give one value per observation, not one total.")
    return np.ones(length) if task.sample.weights is None else task.sample.weights


def by_model(fit: Fit) -> Scheme:
    """Values from the fitted distribution, in the data's windows, bins and censoring."""
    task = fit._checked_task()
    if isinstance(fit.model, Model):
        return _of_custom(fit, fit.model, task)
    edges = bin_edges(fit)
    if edges is None:
        return _of_rows(fit, fit.model, expanded(task.sample))
    total = _whole_total(row_weights(fit, task, ""))
    shares = np.maximum(np.diff(shares_below(fit, edges, edges[0], edges[-1], {})), 0)

    def draw(rng: np.random.Generator, count: int) -> Sample:
        return varying(weights=rng.multinomial(total, shares / shares.sum(), count) * 1.0)

    return Scheme(Sample(edges[:-1], None, {}, edges[1:], task.sample.window), draw, len(shares))


def bin_edges(fit: Fit) -> np.ndarray | None:
    """If the rows are intervals that do not overlap: their ends, with those of the one window."""
    assert fit._task is not None
    assert isinstance(fit.model, Family)
    sample = fit._task.sample  # with its empty bins
    low, high = sample.window or np.array([[-np.inf], [np.inf]])
    if sample.per_row or len(low) + len(high) > 2 or np.any(sample.data == sample.ends[1]):
        return None
    ends = np.unique(sample.ends, axis=1)
    ends = ends[:, ends[0] < ends[1]]
    if (ends[0, 1:] < ends[1, :-1]).any():
        return None
    if fit.model.period is not None and sample.window is None:
        low, high = ends[0, :1], ends[0, :1] + fit.model.period
    return np.unique(np.clip([*ends.ravel(), *low, *high], low, high))


def expanded(sample: Sample) -> Sample:
    """With a row for each observation."""
    if sample.weights is None:
        return sample
    total = _whole_total(sample.weights)
    if total > MOST_DRAWN_ROWS:
        raise ValueError(
            f"The weights add up to {total:,} observations, and at most {MOST_DRAWN_ROWS:,} can be "
            "drawn one by one. Group the data with jm.Binned, or resample it."
        )
    counts = np.diff(np.round(np.r_[0, sample.weights.cumsum()])).astype(int)
    rows = np.arange(len(counts)).repeat(counts)
    return sample._replace(weights=None).map_rows(lambda column: column[rows], len(counts))


def _whole_total(weights: np.ndarray) -> int:
    if weights.sum() < 1.5 and len(weights) > 1:
        raise ValueError("The weights add up to under 2. Scale them to the number of observations.")
    return max(round(weights.sum()), 1)


def _of_custom(fit: Fit, model: Model, task: Task) -> Scheme:
    if task.sample.weights is not None or task.sample.per_row:
        raise TypeError("Drawing from a Model needs a fit with no weights or fixed values by row.")
    with arithmetic():
        rows = observations(model, task) or task.sample.length

    def draw(rng: np.random.Generator, count: int) -> Sample:
        return varying(custom_datasets(model, stacked(fit.params, count), rng, rows))

    return Scheme(Sample(None, None, {}), draw, rows)


def custom_datasets(model: Model, params: Any, rng: np.random.Generator, n: int) -> Any:
    """A dataset for each of a stack of parameters."""
    if model.sample is None:
        raise TypeError(f"Drawing from the {model.name} model needs jm.Model(..., sample=).")
    with arithmetic():
        return as_tree(
            _sampler(model, n)(params, rng.integers(2**63, size=len(jax.tree.leaves(params)[0])))
        )


@functools.lru_cache(SOLVERS_KEPT)
def _sampler(model: Model, n: int) -> Any:
    def one(params: Any, seed: Any) -> Any:
        return model.sample(params, jax.random.key(seed), n)  # type: ignore[misc]

    return jax.jit(jax.vmap(one))


def _of_rows(fit: Fit, family: Family, sample: Sample) -> Scheme:
    censor = None if sample.upper is None else _censoring(family, fit, sample)

    def draw(rng: np.random.Generator, count: int) -> Sample:
        x = values(fit, (count, sample.length), rng, sample.window, sample.per_row)
        return varying(x) if censor is None else censor(x, rng)

    return Scheme(sample._replace(data=None, upper=None), draw, sample.length)


def values(fit: Fit, shape: Any, rng: np.random.Generator, window: Any, fixed: Any) -> np.ndarray:
    """Draws within a window: by rejection, and by the inverse cdf where that takes too long."""
    family, x = fit.model, fit.sample(shape, rng, **fixed)
    assert isinstance(family, Family)
    if family.open_support:  # a draw may round to an end that no value reaches
        low, high = family.support
        x = x.clip(np.maximum(np.nextafter(low, high), low + 1e-300), np.nextafter(high, low))
    if window is None:
        return x
    x, left = x.ravel(), np.arange(x.size)
    (low, high), fixed = jax.tree.map(lambda a: np.broadcast_to(a, shape).ravel(), (window, fixed))
    for _ in range(REJECTION_ROUNDS):
        if family.period is not None:
            x[left] = low[left] + (x[left] - low[left]) % family.period
        left = left[(x[left] <= low[left]) | (x[left] > high[left])]
        own = {name: column[left] for name, column in fixed.items()}
        if not left.size:
            return x.reshape(shape)
        x[left] = fit.sample(len(left), rng, **own)
    x[left] = inverse(fit, 1 - rng.random(len(left)), low[left], high[left], own)
    return x.reshape(shape)


def inverse(fit: Fit, shares: np.ndarray, low: Any, high: Any, fixed: Any) -> np.ndarray:
    """The least values that `shares_below` takes to `shares`, by halving a range of floats."""

    def rank(x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)

    def value(rank: np.ndarray) -> np.ndarray:
        return np.sign(rank) * np.abs(rank).view(float)

    below, above = (rank(end + 0 * shares) for end in (low, high))
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        reached = shares_below(fit, value(middle), low, high, fixed) >= shares
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return np.ceil(value(above)) if getattr(fit.model, "discrete", False) else value(above)


def shares_below(fit: Fit, x: Any, low: Any, high: Any, fixed: Mapping[str, Any]) -> np.ndarray:
    """P(X <= x) given that low < X <= high. For a batch, each array has a row for each dataset."""
    assert isinstance(fit.model, Family)
    period, x = fit.model.period, np.clip(x, low, high)

    def at_each(what: str) -> list[np.ndarray]:
        ends = (np.reshape(end, np.shape(end) or (1,) * x.ndim) for end in (x, low, high))
        return [distribution.by_dataset(fit, what, end, fixed) for end in ends]

    with np.errstate(invalid="ignore", divide="ignore"):
        if period is not None:
            here, first, last = map(np.exp, at_each("logcdf"))
            whole = np.where(high - low < period * (1 - 1e-12), (last - first) % 1, 1)
            return np.where(x >= high, 1.0, np.minimum((here - first) % 1 / whole, 1))
        here, first, last = at_each("logsf")
        shares, is_low = np.expm1(here - first) / np.expm1(last - first), last > -1e-100
        if is_low.any():  # so far down that the upper tail has no digits left
            here, first, last = at_each("logcdf")
            shares = np.where(is_low, 1 - np.expm1(here - last) / np.expm1(first - last), shares)
        return np.abs(shares)


def _censoring(family: Family, fit: Fit, sample: Sample) -> Callable[..., Sample]:
    """Each row keeps the limits that it shows, and is given others that agree with what it shows.

    A row that was an interval is again one of a run of equal intervals.
    """
    lower, upper = sample.ends
    first, last = family.domain(fit.params | sample.per_row).tidied(lower, upper)
    is_exact = lower == upper
    is_left, is_right = ~is_exact & (first == -np.inf), ~is_exact & (last == np.inf)
    if family.period is not None:
        is_left = is_right = np.zeros_like(is_exact)
    right = _limits(np.where(is_right, lower, upper), is_right)
    left = _limits(-np.where(is_left, upper, lower), is_left)
    is_closed = ~is_left & ~is_right
    with np.errstate(invalid="ignore"):
        widths, origins = upper - lower, np.nan_to_num(np.where(is_left, upper, lower), neginf=0)

    def censor(x: np.ndarray, rng: np.random.Generator) -> Sample:
        most, least = right(rng, x.shape), -left(rng, x.shape)
        # With no closed row to go by, each unit was inspected once.
        borrowed = rng.choice(widths[is_closed], x.shape) if is_closed.any() else np.inf
        width = np.where(is_closed, widths, borrowed)
        if not is_closed.any():
            most = least = origins
        with np.errstate(invalid="ignore", divide="ignore"):
            top = origins + np.ceil((x - origins) / width) * width
            ends = np.maximum(top - width, least), np.minimum(top, most)
        cases = [x > most, x <= least, width == 0]
        data = np.select(cases, [most, -np.inf, x], ends[0])
        return varying(data, upper=np.select(cases, [np.inf, least, x], ends[1]))

    return censor


def _limits(times: np.ndarray, is_limit: np.ndarray) -> Callable[..., np.ndarray]:
    """Draws of each row's upper limit: its time, or one from there on by Kaplan and Meier's curve."""
    if not is_limit.any():
        return lambda rng, shape: np.full(shape, np.inf)
    ends = (
        np.where(is_limit, times, np.nextafter(times, -np.inf)),
        np.where(is_limit, times, np.inf),
    )
    curve = survival.estimate(Sample(ends[0], np.ones(len(times)), {}, ends[1]))
    reached = np.r_[1, curve.height][np.searchsorted(curve.x, ends[0], "right")]

    def draw(rng: np.random.Generator, shape: Any) -> np.ndarray:
        places = np.searchsorted(-curve.height, -reached * rng.random(shape))
        return np.where(is_limit, times, np.maximum(np.r_[curve.x, np.inf][places], times))

    return draw
