"""Where searches begin."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.constraints import Limits, spacing
from jaxmle.data.rows import Rows
from jaxmle.engine.evidence import Evidence
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import some
from jaxmle.engine.problem import Problem
from jaxmle.families.family import Family
from jaxmle.model import Params

STRETCHES_TRIED = 64


def completed(layout: Layout, values: Mapping[str, Any]) -> Array:
    """`values` as a vector. The rest are 0, or else one unit in from the limits, or half way."""
    if values.keys() >= layout.free.keys():
        return layout.flatten(values)
    own, zero = layout.limits(), jnp.zeros(layout.size)
    middle = jnp.where(own.side(zero) == 0, 0.0, own.inward(own.clip(zero), zero + 1))
    return layout.flatten({**layout.unflatten(middle), **values})


def strictly_inside(limits: Limits, theta: Array, unit: Callable[[Array], Array]) -> Array:
    theta = limits.clip(theta)
    return jnp.where(limits.side(theta) == 0, theta, limits.inward(theta, 1e-3 * unit(theta)))


def abrupt_start(family: Family, evidence: Evidence, problem: Problem, theta: Array) -> Array:
    """For parts, and a support that ends at a parameter: a start from which a search can climb."""
    assert evidence.parts is not None
    places = evidence.places()
    theta = _off_cliffs(problem, places, theta)
    if evidence.parts.truncated:  # each end of a window may part two maxima
        for index in np.flatnonzero(kinked(family, Layout.of(family, evidence.known))):
            theta = _best_stretch(problem, places, theta, int(index))
    return theta


def kinked(family: Family, layout: Layout) -> np.ndarray:
    """For each element of theta, whether the likelihood has kinks or cliffs in it."""
    return layout.each(lambda name, _: name in family.kinks)


def _best_stretch(problem: Problem, places: Array, theta: Array, index: int) -> Array:
    """`theta`, or if it is better, with one parameter half way between two places."""
    low, high = problem.limits.low[index], problem.limits.high[index]
    outer = theta[index] + jnp.array([-1, 1]) * problem.unit(theta)[index] / 2
    places = jnp.concatenate([places, outer])
    places = jnp.where((low <= places) & (places <= high), places, jnp.inf)
    places = jnp.unique(places, size=len(places), fill_value=jnp.inf)
    picks = jnp.linspace(0, jnp.sum(places < jnp.inf) - 2, STRETCHES_TRIED).round().astype(int)
    values = jnp.append(theta[index], places[picks] / 2 + places[picks + 1] / 2)
    losses = lax.map(lambda value: problem.loss(theta.at[index].set(value)), values)
    losses = jnp.where((low < values) & (values < high) & (losses == losses), losses, jnp.inf)
    return theta.at[index].set(values[jnp.argmin(losses)])


def _off_cliffs(problem: Problem, places: Array, theta: Array) -> Array:
    """A start whose support ends on a value, moved a little way back from there.

    It passes none of `places`, as beyond the end of a window the likelihood may be level.
    """
    assert problem.smoothed is not None
    gaps = jnp.abs(places[:, None] - theta)
    room = jnp.min(jnp.where(gaps > 0, gaps, jnp.inf), axis=0)
    length = jnp.maximum(jnp.minimum(1e-3 * problem.unit(theta), room / 2), spacing(theta))
    tried = theta + length * np.array(list(itertools.product([0, 1, -1], repeat=len(theta))))
    losses = jax.vmap(problem.smoothed, (0, None))(tried, jnp.ones(()))
    usable = jnp.isfinite(losses) & jnp.all(problem.limits.side(tried) == 0, axis=1)
    return tried[jnp.argmax(usable)]


def family_estimates(
    family: Family, rows: Rows, known: Params, limits: Limits, bounds: Mapping[str, Any]
) -> list[Array]:
    """The family's starts, within the limits."""
    layout = Layout.of(family, known)
    thetas = [limits.clip(completed(layout, start)) for start in family.starts(rows, known)]
    if family.closed_form:
        # Clipping one parameter moves the best values of the others.
        for name in list(layout.free) * 2 if bounds else []:
            others = {k: value for k, value in layout.unflatten(thetas[0]).items() if k != name}
            value = family.estimate(rows, {**known, **others})[name]
            refined = limits.clip(layout.flatten(others | {name: value}))
            thetas[0] = jnp.where(jnp.isnan(refined), thetas[0], refined)
        return thetas
    # A bound may cut off the maximum that those lead to, so search from each bound too.
    first = layout.unflatten(thetas[0])
    for name, ends in bounds.items():
        for end, own in zip(ends, (layout.free[name].low, layout.free[name].high), strict=True):
            held = {name: jnp.where(end == own, first[name], end)}
            thetas.append(limits.clip(_given(family, rows, known, held)))
    return thetas


def family_starts(
    family: Family, evidence: Evidence, problem: Problem, init: Params, displace: bool
) -> Array:
    """The estimates in `problem.start`, made ready for an optimiser, with `init` tried first."""
    rows, known, parts = evidence
    layout, limits = Layout.of(family, known), problem.limits

    def prepare(best: Array, start: Array, held: Array) -> Array:
        # A start lies on a limit only when the data drive it there, and then it stays.
        degenerate = some(layout.limits().side(best) != 0)
        if displace and parts is None:
            degenerate |= ~jnp.isfinite(problem.loss(best)) & family.closed_form
            start = _displaced(problem, limits.clip(start), held, 0.5)
        elif displace and not family.abrupt:  # not so far as to leave a scouted maximum's hill
            start = _displaced(problem, limits.clip(start), held, 0.1)
        return jnp.where(degenerate, best, strictly_inside(limits, start, problem.unit))

    bests = starts = problem.start
    held = jnp.zeros_like(bests, bool)
    if init:
        # With several maxima, the caller's start must not hide a higher one.
        others = slice(None if len(bests) > 1 or parts is not None else 0)
        starts = jnp.vstack([_given(family, rows, known, init), bests[others]])
        named = layout.flatten({name: name in init for name in layout.free}) > 0
        bests, held = jnp.vstack([bests[0], bests[others]]), jnp.vstack([named, held[others]])
    if len(starts) == 1:
        return prepare(bests[0], starts[0], held[0])[None]
    return jax.vmap(prepare)(bests, starts, held)


def _given(family: Family, rows: Rows, known: Params, values: Params) -> Array:
    start = family.starts(rows, {**known, **values})[0]
    return completed(Layout.of(family, known), {**start, **values})


def _displaced(problem: Problem, theta: Array, held: Array, share: float) -> Array:
    """That share of a unit away, or less if that would leave some value outside the support."""

    def moved(share: Array) -> Array:
        return jnp.where(held, theta, problem.limits.inward(theta, share * problem.unit(theta)))

    def impossible(share: Array) -> Array:
        return ~jnp.isfinite(problem.loss(moved(share))) & (share > 1e-6)

    return moved(lax.while_loop(impossible, lambda share: share / 4, jnp.array(share)))
