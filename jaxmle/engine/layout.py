"""Parameters by name, and as the one flat vector that the engine moves."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import Constraint, Limits, Simplex
from jaxmle.families.family import Family
from jaxmle.model import Model


class Layout(NamedTuple):
    """The order of the free parameters in the flat vector `theta`."""

    free: dict[str, Constraint]

    @staticmethod
    def of(model: Family | Model, fixed: Any) -> "Layout":
        return Layout({name: model.params[name] for name in model.params if name not in fixed})

    @property
    def size(self) -> int:
        return sum(constraint.size for constraint in self.free.values())

    @property
    def dimension(self) -> int:
        """How many numbers are free to vary."""
        return sum(constraint.dimension for constraint in self.free.values())

    def limits(self, narrower: Mapping[str, tuple[Any, Any]] | None = None) -> Limits:
        ranges = {name: (c.low, c.high) for name, c in self.free.items()} | dict(narrower or {})
        return Limits(*(self.flatten({k: ends[i] for k, ends in ranges.items()}) for i in (0, 1)))

    def flatten(self, values: Mapping[str, Any]) -> Array:
        parts = [jnp.broadcast_to(values[name], c.shape).ravel() for name, c in self.free.items()]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def unflatten(self, theta: Any) -> dict[str, Any]:
        """Split the last axis of a NumPy or JAX array."""
        ends = [0, *itertools.accumulate(constraint.size for constraint in self.free.values())]
        if isinstance(theta, np.ndarray):
            parts: Any = [theta[..., first:last] for first, last in itertools.pairwise(ends)]
        else:  # under `grad`, one split is far cheaper than several slices
            parts = jnp.split(theta, ends[1:-1], axis=-1)
        return {
            name: part.reshape(theta.shape[:-1] + constraint.shape)[()]
            for (name, constraint), part in zip(self.free.items(), parts, strict=False)
        }

    @property
    def is_plain(self) -> bool:
        """Is every element free of the others?"""
        return all(type(constraint) is Constraint for constraint in self.free.values())

    @property
    def raw(self) -> "Layout":
        """The layout of the parts that the engine moves."""
        items = self.free.items()
        return Layout({_joint(name, k): part for name, c in items for k, part in c.parts.items()})

    def params(self, raw: Array) -> dict[str, Array]:
        """The parameters, from one vector of their parts."""
        parts = self.raw.unflatten(raw)
        return {
            name: c.joined([parts[_joint(name, k)] for k in c.parts])
            for name, c in self.free.items()
        }

    def natural(self, raw: Array) -> Array:
        return raw if self.is_plain else self.flatten(self.params(raw))

    def parted(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """The parts of those of `values` that are free."""
        found: dict[str, Array] = {}
        for name in sorted(values.keys() & self.free.keys()):
            own = self.free[name]
            parts = own.parted(jnp.broadcast_to(jnp.asarray(values[name], float), own.shape))
            found |= {_joint(name, k): part for k, part in zip(own.parts, parts, strict=True)}
        return found

    def to_raw(self, theta: Any) -> Array:
        """The inverse of `natural`."""
        return self.raw.flatten(self.parted(self.unflatten(theta)))

    def collapsed(self, raw: Array) -> Array:
        parts, found = self.raw.unflatten(raw), dict[str, Any]()
        for name, c in self.free.items():
            names = [_joint(name, k) for k in c.parts]
            found |= zip(names, c.collapsed([parts[k] for k in names]), strict=True)
        return self.raw.flatten(found) > 0

    def in_words(self) -> list[str | None]:
        """`limit_in_words` for each element."""
        return [c.limit_in_words(name, i) for name, c in self.free.items() for i in range(c.size)]

    def even_shares(self) -> dict[str, Any]:
        return {name: 1 / c.size for name, c in self.free.items() if isinstance(c, Simplex)}

    def stray(self, raw: Array) -> Any:
        """What holds each `Simplex` at a sum of 1."""
        parts = self.raw.unflatten(raw)
        return sum((Simplex.stray(parts[name]) for name in self.even_shares()), 0.0)

    def plain_unit(self, theta: Array) -> Array:
        """The size of a large move in each parameter, if nothing more is known of it."""
        own = self.limits()
        return jnp.where(own.bounded, own.slope(theta), jnp.maximum(jnp.abs(theta), 1.0))

    def ranges(self) -> np.ndarray:
        """The least and the greatest value of each element, as two rows."""
        found = np.empty((2, self.size))
        for name, part in self.unflatten(found).items():
            part[0], part[1] = self.free[name].ranges
        return found

    def each(self, fact: Callable[[str, Constraint], Any]) -> np.ndarray:
        """A fact about each parameter, for each element of `theta`."""
        return np.array([fact(name, c) for name, c in self.free.items() for _ in range(c.size)])

    def labels(self) -> list[str]:
        """A name for each element of `theta`."""
        return [
            element_label(name, index)
            for name, constraint in self.free.items()
            for index in np.ndindex(constraint.shape)
        ]


def element_label(name: str, index: tuple[int, ...]) -> str:
    return name + (str(list(index)) if index else "")


def _joint(name: str, part: str) -> str:
    return f"{name}: {part}" if part else name
