"""The range of a parameter, and the map that lets an optimiser move freely inside it."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

EPSILON = 2.0**-52


@dataclass(frozen=True)
class Constraint:
    """A parameter's shape, and the open interval that holds each of its elements.

    A subclass ties the elements together, and says which free `parts` the engine is to move.
    """

    low: float
    high: float
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dimension(self) -> int:
        """How many numbers are free to vary."""
        return self.size

    @property
    def ranges(self) -> tuple[Any, Any]:
        """The least and greatest value of each element."""
        return self.low, self.high

    @property
    def parts(self) -> dict[str, "Constraint"]:
        return {"": self}

    def joined(self, parts: list[Array]) -> Array:
        return parts[0]

    def parted(self, value: Array) -> list[Array]:
        return [value]

    def rules(self, value: Any) -> Iterator[tuple[Any, str]]:
        """Flags for a NumPy or JAX value that breaks the ties, each with what it must do."""
        yield from ()

    def collapsed(self, parts: list[Array]) -> list[Any]:
        """For each part: where it is so near its lower limit that `joined` rounds the rest away."""
        return [False] * len(parts)

    def limit_in_words(self, name: str, index: int) -> str | None:
        """What it means for an element to be at a limit, where that is not one of its own."""
        return None


class Simplex(Constraint):
    """Positive shares that sum to 1.

    The engine moves them as free positive numbers, which are then divided by their sum.
    It holds that sum at 1 by adding `stray`, which costs nothing at the maximum.
    """

    @property
    def dimension(self) -> int:
        return self.size - 1

    @property
    def ranges(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def joined(self, parts: list[Array]) -> Array:
        return parts[0] / parts[0].sum()

    def rules(self, value: Any) -> Iterator[tuple[Any, str]]:
        yield abs(value.sum() - 1) > 1e-6, "must sum to 1"

    @staticmethod
    def stray(shares: Array) -> Array:
        return jnp.log(jnp.sum(shares)) ** 2 / 2


def interval(low: float, high: float, shape: int | Sequence[int] = ()) -> Constraint:
    """A parameter between `low` and `high`. Either may be infinite."""
    if not low < high:
        raise ValueError(f"An interval needs low < high, not ({low}, {high}).")
    axes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if any(axis < 1 for axis in axes):
        raise ValueError(f"A parameter's shape needs positive lengths, not {axes}.")
    return Constraint(float(low), float(high), axes)


def real(shape: int | Sequence[int] = ()) -> Constraint:
    """A parameter that takes any real value."""
    return interval(-math.inf, math.inf, shape)


def positive(shape: int | Sequence[int] = ()) -> Constraint:
    """A parameter above zero."""
    return interval(0, math.inf, shape)


def spacing(theta: Array) -> Array:
    """The least change in `theta` that float64 is sure to register."""
    return EPSILON * jnp.abs(theta) + 1e-150


class Limits(NamedTuple):
    """Elementwise limits on parameters `theta`, with their unconstrained coordinates `z`.

    `z` is the logit between two limits, the log distance from one, and `theta` itself with none.
    Only changes in `z` are ever formed, so no digits are lost to a distant limit or origin.
    """

    low: Array
    high: Array

    @property
    def bounded(self) -> Array:
        return jnp.isfinite(self.low) | jnp.isfinite(self.high)

    def gaps(self, theta: Array) -> tuple[Array, Array]:
        """The room below and above. Never zero, so that a point on a limit has derivatives."""
        least = spacing(theta)
        return jnp.maximum(theta - self.low, least), jnp.maximum(self.high - theta, least)

    def slope(self, theta: Array) -> Array:
        """d theta / d z."""
        below, above = self.gaps(theta)
        # XLA drops the cases that constant limits rule out, and their divisions with them.
        slope = jnp.where(jnp.isinf(self.high), below, 1 / (1 / below + 1 / above))
        return jnp.where(self.bounded, slope, 1.0)

    def move(self, theta: Array, change: Array) -> Array:
        """The parameters that lie `change` away from `theta` in `z`."""
        slope = self.slope(theta)
        growth = jnp.expm1(jnp.where(self.bounded, change, 0.0))
        crowding = 1 + growth * (slope / self.gaps(theta)[1])
        shift = slope * growth / jnp.where(jnp.isinf(self.high), 1.0, crowding)
        moved = theta + jnp.where(self.bounded, shift, change)
        # Rounding must not carry a point past its limit, nor the clip take away its gradient.
        return moved + lax.stop_gradient(self.clip(moved) - moved)

    def clip(self, theta: Array) -> Array:
        return jnp.clip(theta, self.low, self.high)

    def side(self, theta: Array) -> Array:
        """-1 on the lower limit, 1 on the upper, 0 between them."""
        return jnp.where(theta <= self.low, -1, jnp.where(theta >= self.high, 1, 0))

    def inward(self, theta: Array, length: Array) -> Array:
        """`theta` moved by `length` towards the side with more room, and at most half way."""
        below, above = self.gaps(theta)
        length = jnp.minimum(length, jnp.maximum(below, above) / 2)
        return theta + jnp.where(above >= below, length, -length)
