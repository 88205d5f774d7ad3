"""The coordinates that an optimiser moves in, and the view of the loss from a point in them.

A chart is drawn so that the loss looks like |v|²/2 with the start about one unit from the minimum,
whatever the units, offset and size of the data. So one learning rate suits every problem.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Limits, spacing
from jaxmle.engine import linalg
from jaxmle.engine.linalg import largest, product, some, total
from jaxmle.engine.problem import Problem

TINY = 1e-300

# An axis is flat when it keeps less than this share of its parameter's own curvature. A regular
# problem may keep far less, as a gamma of shape 1e18 does, so there only an exact zero counts.
FLAT_SHARE = 1e-13


class Chart(NamedTuple):
    """Position v stands for the parameters `basis @ v` from `anchor`, in unconstrained terms."""

    anchor: Array
    basis: Array
    inverse: Array
    height: Array
    """The optimiser sees the loss divided by this."""

    def theta(self, limits: Limits, position: Array) -> Array:
        return limits.move(self.anchor, product(self.basis, position))


class View(NamedTuple):
    """The loss around `theta`, along axes that make its Hessian diagonal."""

    theta: Array
    loss: Array
    basis: Array
    """The axes, as columns of unconstrained changes."""
    inverse: Array
    raw_slope: Array
    slope: Array
    """`raw_slope`, less what no representable change of the parameters could remove."""
    curvature: Array
    """Signed; on a flat axis, the largest value that would count as flat."""
    resolution: Array
    """The least move along each axis that changes the parameters."""
    flat: Array
    sharp: Array
    """Whether the chart was close enough to these axes for them to be accurate."""

    @staticmethod
    def blank(vector: Array) -> "View":
        """A placeholder with the shapes of a view of `len(vector)` parameters."""
        matrix, flags = jnp.diag(vector), vector > 0
        return View(
            vector, vector[0], matrix, matrix, vector, vector, vector, vector, flags, flags[0]
        )

    def distance(self, size: Array, raw: bool = False) -> Array:
        """How far the minimum of the local quadratic is, in standard errors."""
        slope = self.raw_slope if raw else self.slope
        return jnp.sqrt(size * total(slope * (slope / jnp.abs(self.curvature))))

    @property
    def step(self) -> Array:
        """The way to that minimum, in unconstrained terms."""
        slope = jnp.where(self.flat, 0.0, self.raw_slope)
        return -product(self.basis, slope / jnp.abs(self.curvature))

    @property
    def blur(self) -> Array:
        """The squared length of the least possible move, against the spread of one observation."""
        return total(jnp.where(self.flat, 0.0, jnp.abs(self.curvature) * self.resolution**2))

    @property
    def finite(self) -> Array:
        return jnp.isfinite(self.loss + total(self.raw_slope + self.curvature))


def first_chart(problem: Problem) -> Chart:
    reach = _reach(problem, problem.start, 1.0)
    return Chart(problem.start, jnp.diag(reach), jnp.diag(1 / reach), jnp.ones(()))


def look(
    problem: Problem, loss: Callable[[Array], Array], chart: Chart, position: Array
) -> tuple[View, Array, Array]:
    """The view from `position`, with the gradient and Hessian in the chart's coordinates."""
    # A family of two parameters may lie on a ridge as narrow as a gamma's of shape 1e18.
    forward = problem.regular and len(position) <= 2
    derivatives = linalg.forward_derivatives if forward else linalg.derivatives
    value, gradient, hessian = derivatives(
        lambda change: loss(problem.limits.move(chart.anchor, change)),
        product(chart.basis, position),
        chart.basis,
    )
    theta = chart.theta(problem.limits, position)
    floor = jnp.full_like(gradient, TINY)
    if not problem.regular:
        shares = chart.inverse * linalg.diagonal_of(chart.basis)
        floor += FLAT_SHARE * product((shares * shares).T, jnp.abs(linalg.diagonal_of(hessian)))
    axes = linalg.conjugate_axes(hessian, None if problem.regular else floor)
    basis, inverse = product(chart.basis, axes.basis), product(axes.inverse, chart.inverse)
    raw_slope = product(axes.basis.T, gradient)

    flat = jnp.abs(axes.curvature) <= floor
    curvature = jnp.where(flat, floor, axes.curvature)

    resolution = product(jnp.abs(inverse), 1.5 * spacing(theta) / problem.limits.slope(theta))
    noise = jnp.abs(curvature) * resolution + jnp.where(flat, 1e-8 * jnp.sqrt(floor), 0.0)
    slope = jnp.where(jnp.abs(raw_slope) <= noise, 0.0, raw_slope)
    sharp = ~some(jnp.abs(curvature) < 1e-8 * jnp.abs(linalg.diagonal_of(hessian)))
    view = View(theta, value, basis, inverse, raw_slope, slope, curvature, resolution, flat, sharp)
    if not problem.regular:
        hessian += jnp.diag(flat * floor)
    return view, product(axes.inverse.T, slope), hessian


def redraw(problem: Problem, view: View, tol: Array, zoom: Array) -> tuple[Chart, Array, Array]:
    """A chart centred on `view`, with the gradient and Hessian at its origin.

    No unit of it is longer than `zoom` times a large move in any parameter.
    """
    reach = _reach(problem, view.theta, zoom)
    longest = 1 / largest(jnp.abs(view.basis) / reach[:, None])
    fall = -total(view.slope * linalg.limited_step(view.slope, view.curvature, longest))
    height = jnp.where(fall > 0, fall, tol * tol / problem.size)
    unit = jnp.minimum(jnp.sqrt(height / jnp.abs(view.curvature)), longest)
    chart = Chart(view.theta, view.basis * unit, view.inverse / unit[:, None], height)
    return chart, view.slope * unit, jnp.diag(view.curvature * unit * unit)


def is_outgrown(chart: Chart, view: View, position: Array, hessian: Array) -> Array:
    """Has the loss stopped looking like |v|²/2?"""
    travelled = total(position * position)
    steeper = some(jnp.abs(linalg.diagonal_of(hessian)) > 4 * chart.height)
    flatter = some(view.curvature < chart.height / 4)
    return steeper | (flatter & (travelled > 0.1)) | (travelled > 16) | ~view.sharp


def _reach(problem: Problem, theta: Array, zoom: Array | float) -> Array:
    """A large move, in unconstrained terms: at most one e-fold towards or away from a limit."""
    move = jnp.maximum(zoom * problem.unit(theta), 4 * spacing(theta))
    reach = move / problem.limits.slope(theta)
    return jnp.where(problem.limits.bounded, jnp.minimum(reach, 1.0), reach)
