"""NumPyro's supports as constraints, and its distributions' demands on observed values."""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import biject_to, constraints

from jaxmle.constraints import Constraint, interval, real
from jaxmle.precision import arithmetic
from jaxmle.structures import covariance, ordered, simplex


@dataclass(frozen=True)
class Mapped(Constraint):
    """Any other support, reached from free numbers by NumPyro's own bijection."""

    support: Any = None

    @property
    def parts(self) -> dict[str, Constraint]:
        return {"free": real(self._free_shape)}

    @property
    def dimension(self) -> int:
        return math.prod(self._free_shape)

    @property
    def ranges(self) -> tuple[Any, Any]:
        return _ends(_elementwise(self.support))

    def joined(self, parts: list[Array]) -> Array:
        return biject_to(self.support)(parts[0])

    def parted(self, value: Array) -> list[Array]:
        return [biject_to(self.support).inv(value)]

    def rules(self, value: Any) -> Iterator[tuple[Any, str]]:
        with arithmetic():
            broken = ~jnp.asarray(self.support(value))
        yield broken, f"must lie in {self.support}"

    @property
    def _free_shape(self) -> tuple[int, ...]:
        return tuple(biject_to(self.support).inverse_shape(self.shape))


def constraint_of(support: Any, shape: tuple[int, ...]) -> Constraint:
    """Ours, where there is one, since the engine can follow those to a limit."""
    inner = _elementwise(support)
    if inner in (constraints.real, constraints.circular):
        return real(shape)
    low, high = map(np.unique, _ends(inner))
    if inner.event_dim == 0 and len(low) == len(high) == 1 and np.isfinite([low, high]).any():
        return interval(low[0], high[0], shape)
    if len(shape) == support.event_dim > 0 and shape[0] > 1:
        for theirs, ours in [
            (constraints.simplex, simplex),
            (constraints.ordered_vector, ordered),
            (constraints.positive_definite, covariance),
        ]:
            if support == theirs:
                return ours(shape[0])
    return Mapped(-math.inf, math.inf, shape, jax.tree.map(np.asarray, support))


def _elementwise(support: Any) -> Any:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def _ends(support: Any) -> tuple[Any, Any]:
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def unmasked(distribution: Any) -> Any:
    while isinstance(distribution, dist.MaskedDistribution | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def mask_of(distribution: Any) -> Any:
    """Where a distribution counts; None if that is everywhere."""
    masks = []
    while isinstance(distribution, dist.MaskedDistribution | dist.ExpandedDistribution):
        if isinstance(distribution, dist.MaskedDistribution):
            # The mask has no public name, but a copy that wraps a log density of 1 shows it.
            ones = dist.Delta(jnp.zeros(distribution.shape()), 1.0, distribution.event_dim)
            probe = copy.copy(distribution)
            probe.base_dist = ones
            masks.append(probe.log_prob(ones.v) != 0)
        distribution = distribution.base_dist
    return functools.reduce(jnp.logical_and, masks) if masks else None


def is_outside(distribution: Any, value: Array) -> Array:
    """Which values count, but cannot occur."""
    outside, mask = ~jnp.asarray(distribution.support(value)), mask_of(distribution)
    return outside if mask is None else outside & mask
