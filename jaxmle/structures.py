"""Constraints that tie a parameter's elements together."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import Constraint, Simplex, positive, real


class Ordered(Constraint):
    """Moved as its first element and the gaps that follow."""

    @property
    def parts(self) -> dict[str, Constraint]:
        return {"first": real(1), "gaps": positive(self.size - 1)}

    def joined(self, parts: list[Array]) -> Array:
        return jnp.cumsum(jnp.concatenate(parts))

    def parted(self, value: Array) -> list[Array]:
        return [value[:1], jnp.diff(value)]

    def rules(self, value: Any) -> Iterator[tuple[Any, str]]:
        yield ~(value[1:] > value[:-1]), "must be strictly increasing"

    def limit_in_words(self, name: str, index: int) -> str | None:
        return f"{name}[{index}] equals {name}[{index - 1}]" if index else None


class Covariance(Constraint):
    """Moved as L D Lᵀ, so that a singular matrix is one with a scale of 0 and finite slopes."""

    @property
    def parts(self) -> dict[str, Constraint]:
        d = self.shape[0]
        return {"scales": positive(d)} | ({"slopes": real(self.dimension - d)} if d > 1 else {})

    @property
    def dimension(self) -> int:
        return self.shape[0] * (self.shape[0] + 1) // 2

    @property
    def ranges(self) -> tuple[Any, Any]:
        return np.where(np.eye(self.shape[0]), 0.0, -np.inf), np.inf

    def joined(self, parts: list[Array]) -> Array:
        scales, *slopes = parts
        below = jnp.concatenate([jnp.zeros(0), *slopes])
        factor = jnp.eye(len(scales)).at[self._below].set(below) * scales
        product = factor @ factor.T
        return (product + product.T) / 2

    def parted(self, value: Array) -> list[Array]:
        factor = jnp.linalg.cholesky(value)
        scales = jnp.diag(factor)
        return [scales, (factor / scales)[self._below]][: len(self.parts)]

    def rules(self, value: Any) -> Iterator[tuple[Any, str]]:
        xp, sizes = value.__array_namespace__(), abs(value.diagonal()) ** 0.5 + 1e-150
        scaled = xp.nan_to_num(value / sizes / sizes[:, None])
        yield abs(scaled - scaled.T) > 1e-9, "must be symmetric"
        yield xp.linalg.eigvalsh(scaled) <= 0, "must be positive definite"

    def collapsed(self, parts: list[Array]) -> list[Any]:
        return [parts[0] ** 2 < 1e-9 * jnp.diag(self.joined(parts)), False][: len(parts)]

    def limit_in_words(self, name: str, index: int) -> str:
        return f"{name} is singular"

    @property
    def _below(self) -> Any:
        return np.tril_indices(self.shape[0], -1)


def simplex(k: int) -> Constraint:
    """`k` positive shares that sum to 1."""
    return Simplex(0.0, math.inf, (_length(k, 2),))


def ordered(k: int) -> Constraint:
    """`k` real numbers in increasing order."""
    return Ordered(-math.inf, math.inf, (_length(k, 2),))


def covariance(d: int) -> Constraint:
    """A symmetric, positive definite matrix of shape (d, d)."""
    return Covariance(-math.inf, math.inf, (_length(d, 1),) * 2)


def _length(length: int, least: int) -> int:
    if operator.index(length) < least:
        raise ValueError(f"This constraint needs a length of {least} or more, not {length}.")
    return operator.index(length)
