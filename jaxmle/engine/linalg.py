"""Linear algebra for one dataset's few parameters.

XLA runs a reduction, a dot or a LAPACK call on a tiny axis as a kernel of its own, once per
dataset. Written out term by term, the same work fuses with its neighbours and is vectorised
across the batch. So short axes are unrolled, and long ones take the usual operations.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

UNROLL_UP_TO = 4


def _reduction(pairwise: Callable[..., Array], whole: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(terms: Array) -> Array:
        if 0 < len(terms) <= UNROLL_UP_TO:
            return functools.reduce(pairwise, list(terms))
        return whole(terms, axis=0)

    return reduce


# Reductions over the first axis.
total = _reduction(jnp.add, jnp.sum)
largest = _reduction(jnp.maximum, jnp.max)
some = _reduction(jnp.logical_or, jnp.any)


def product(matrix: Array, other: Array) -> Array:
    """`matrix @ other`, for a vector or a matrix."""
    if len(other) > UNROLL_UP_TO:
        return matrix @ other
    if other.ndim == 1:
        return total(matrix.T * other[:, None])
    return total(matrix.T[:, :, None] * other[:, None, :])


def over_rows(function: Callable[[Array], Any], rows: Array) -> Any:
    """`jax.vmap(function)(rows)`."""
    if len(rows) > UNROLL_UP_TO:
        return jax.vmap(function)(rows)
    return jax.tree.map(lambda *results: jnp.stack(results), *map(function, rows))


def derivatives(
    function: Callable[[Array], Array], point: Array, basis: Array
) -> tuple[Array, Array, Array]:
    """The value, and the gradient and Hessian along the columns of `basis`, from one pass."""
    (value, gradient), change = jax.linearize(jax.value_and_grad(function), point)
    return value, product(basis.T, gradient), product(over_rows(change, basis.T)[1], basis)


def forward_derivatives(
    function: Callable[[Array], Array], point: Array, basis: Array
) -> tuple[Array, Array, Array]:
    """`derivatives` for a few parameters, taken along the basis itself.

    Along a narrow ridge, the gradient's components are huge and must cancel. Here none is formed.
    """

    def with_slopes(point: Array) -> tuple[Array, list[Array]]:
        value, change = jax.linearize(function, point)
        return value, [change(axis) for axis in basis.T]

    (value, slopes), change = jax.linearize(with_slopes, point)
    bends, places = [change(axis)[1] for axis in basis.T], range(len(point))
    hessian = jnp.array([[bends[min(i, j)][max(i, j)] for j in places] for i in places])
    return value, jnp.array(slopes), hessian


class Axes(NamedTuple):
    """Conjugate axes of a symmetric matrix H: `basis.T @ H @ basis = diag(curvature)`."""

    basis: Array
    """Unit upper triangular; each column is an axis."""
    inverse: Array
    curvature: Array


def conjugate_axes(hessian: Array, least_pivots: Array | None = None) -> Axes:
    """Diagonalise by symmetric elimination, which is blind to the scale of each parameter.

    Exact for a positive definite matrix. For any other, a pivot too small for its row is raised,
    as in a modified Cholesky factorisation, and some curvature comes out negative or zero.
    `least_pivots` keeps one that is mere rounding noise from tilting the other axes.
    """
    size = len(hessian)
    index, identity = jnp.arange(size), jnp.eye(size, dtype=hessian.dtype)

    def eliminate(j: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, basis, inverse = state
        row = jnp.where(index > j, matrix[j], 0.0)
        diagonal = jnp.abs(diagonal_of(matrix))
        stable = largest(row * (row / jnp.where(diagonal > 0, diagonal, 1.0))) / 4
        pivot = jnp.maximum(diagonal[j], stable)
        if least_pivots is not None:
            pivot = jnp.maximum(pivot, least_pivots[j])
        shear = row / jnp.where(pivot > 0, jnp.where(matrix[j, j] < 0, -pivot, pivot), 1.0)
        return (
            matrix - row[:, None] * shear,
            basis - basis[:, j, None] * shear,
            inverse + (index == j)[:, None] * shear,
        )

    state = hessian, identity, identity
    if size > UNROLL_UP_TO:
        state = lax.fori_loop(0, size - 1, eliminate, state)
    else:
        state = functools.reduce(lambda state, j: eliminate(j, state), range(size - 1), state)
    return Axes(state[1], state[2], diagonal_of(state[0]))


def diagonal_of(matrix: Array) -> Array:
    return total(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0.0))


def limited_step(slope: Array, curvature: Array, longest: Array) -> Array:
    """Newton's step along each axis: downhill whatever the curvature, and at most `longest`."""
    return jnp.where(slope == 0, 0.0, jnp.clip(-slope / jnp.abs(curvature), -longest, longest))


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
