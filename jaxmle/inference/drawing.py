"""Datasets drawn from a fit, and observed as its own data was."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxmle.data.arrays import as_tree
from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import SOLVERS_KEPT
from jaxmle.engine.custom import observations
from jaxmle.engine.task import Task
from jaxmle.families.family import Family
from jaxmle.inference.asking import stacked
from jaxmle.inference.censoring import censoring
from jaxmle.inference.windows import shares_below, values
from jaxmle.model import Model
from jaxmle.precision import arithmetic

if TYPE_CHECKING:
    from jaxmle.result import Fit

MOST_DRAWN_ROWS = 10_000_000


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
        return varying(
            custom_datasets(model, stacked(fit.params, count), rng, rows, task.sample.data)
        )

    return Scheme(Sample(None, None, {}), draw, rows)


def custom_datasets(
    model: Model, params: Any, rng: np.random.Generator, n: int, data: Any = None
) -> Any:
    """A dataset for each of a stack of parameters, with any covariates taken from `data`."""
    model, template = model.template(n, data)
    seeds = rng.integers(2**63, size=len(jax.tree.leaves(params)[0]))
    with arithmetic():
        return as_tree(_sampler(model, n)(params, seeds, template))


@functools.lru_cache(SOLVERS_KEPT)
def _sampler(model: Model, n: int) -> Any:
    def one(params: Any, seed: Any, template: Any) -> Any:
        return model.draw(params, jax.random.key(seed), n, template)

    return jax.jit(jax.vmap(one, (0, 0, None)))


def _of_rows(fit: Fit, family: Family, sample: Sample) -> Scheme:
    censor = None if sample.upper is None else censoring(family, fit, sample)

    def draw(rng: np.random.Generator, count: int) -> Sample:
        x = values(fit, (count, sample.length), rng, sample.window, sample.per_row)
        lower, upper = (x, None) if censor is None else censor(x, rng)
        return varying(lower, upper=upper)

    return Scheme(sample._replace(data=None, upper=None), draw, sample.length)
