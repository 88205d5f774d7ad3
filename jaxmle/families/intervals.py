"""The probability of an interval, from a family's tails and density."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxmle.families.everywhere import log_tails
from jaxmle.model import Params
from jaxmle.special import log1p, log_complement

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
    integral, is_level = _integral(family, params, lower, upper)
    narrow = gap < (NARROW if family.rounded is None else NARROW_WITH_KINKS)
    return jnp.where(narrow & is_level, integral, whole + log_complement(-jnp.abs(gap)))


def _integral(family: Family, params: Params, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Gauss's three-point rule, for a density or a run of counts; and whether it is accurate."""
    width, step = upper - lower, float(family.discrete)
    variance, reach = (width**2 - step) / 12, jnp.sqrt(jnp.abs(3 * width**2 - 7 * step) / 20)
    centre, offset = lower + (width + step) / 2, reach * (variance > 0)
    left, middle, right = family.log_prob(
        params, jnp.stack([centre - offset, centre, centre + offset])
    )
    bend = jnp.exp(left - middle) + jnp.exp(right - middle) - 2
    is_level = jnp.abs(left - middle) + jnp.abs(right - middle) < 0.05
    return jnp.log(width) + middle + log1p(bend * variance / (2 * reach**2)), is_level
