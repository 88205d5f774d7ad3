"""The probability of an interval, from a family's tails and density."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.families.everywhere import log_tails
from jaxmle.model import Params
from jaxmle.special import log1p, log_complement
from jaxmle.special.branching import in_any_dataset
from jaxmle.special.forward import forward_in_turn

if TYPE_CHECKING:
    from jaxmle.families.family import Family

# Where two log tails differ by less than this, their difference would lose too many digits.
# Quadrature takes over, but it cannot see a kink, so a family that has one waits longer.
NARROW, NARROW_WITH_KINKS = 1e-3, 1e-7


def log_between(family: Family, params: Params, lower: Array, upper: Array | None) -> Array:
    """log P(lower < X <= upper), as a difference in the nearer tail. None is an open end."""
    if upper is None:
        return log_tails(family, params, lower)[1]
    tails = log_tails(family, params, jnp.stack([lower, upper]))
    return from_tails(family, params, lower, upper, *tails)


def from_tails(
    family: Family, params: Params, lower: Array, upper: Array, below: Array, above: Array
) -> Array:
    """`log_between`, given each log tail at both ends."""
    is_low = below[1] < above[0]
    whole, excluded = jnp.where(is_low, below[1], above[0]), jnp.where(is_low, below[0], above[1])
    gap = jnp.where(excluded == -jnp.inf, jnp.inf, whole - excluded)
    narrow = gap < (NARROW if family.rounded is None else NARROW_WITH_KINKS)
    difference = whole + log_complement(-jnp.abs(gap))

    def integrated() -> Array:
        values = [lower, upper, *(params[name] for name in family.params)]
        integral = forward_in_turn(functools.partial(_integral, family), values, params)
        return jnp.where(narrow & ~jnp.isnan(integral), integral, difference)

    return lax.cond(in_any_dataset(jnp.any(narrow)), integrated, lambda: difference)


def _integral(family: Family, values: list[Array], known: Params) -> Array:
    """Gauss's three-point rule, for a density or a run of counts. NaN where it is not accurate."""
    lower, upper, *own = values
    params = {**known, **dict(zip(family.params, own, strict=True))}
    width, step = upper - lower, float(family.discrete)
    variance, reach = (width**2 - step) / 12, jnp.sqrt(jnp.abs(3 * width**2 - 7 * step) / 20)
    centre, offset = lower + (width + step) / 2, reach * (variance > 0)
    left, middle, right = family.log_prob(
        params, jnp.stack([centre - offset, centre, centre + offset])
    )
    bend = jnp.exp(left - middle) + jnp.exp(right - middle) - 2
    is_level = jnp.abs(left - middle) + jnp.abs(right - middle) < 0.05
    integral = jnp.log(width) + middle + log1p(bend * variance / (2 * reach**2))
    return jnp.where(is_level, integral, jnp.nan)
