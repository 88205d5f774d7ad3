"""The compiled loop that every optimiser runs in."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxmle.engine import chart as charts
from jaxmle.engine import verdict
from jaxmle.engine.chart import Chart, View
from jaxmle.engine.linalg import in_any_dataset, select
from jaxmle.engine.problem import Problem


class Path(NamedTuple):
    """One row for the start and each step. Rows past the last step repeat it."""

    theta: Array
    loss: Array
    distance: Array


class Descent(NamedTuple):
    """Where the loop ended."""

    view: View
    arrived: Array
    steps: Array
    path: Path | None


class _Walker(NamedTuple):
    chart: Chart
    position: Array
    state: optax.OptState
    width: Array
    """The relative width over which kinks are rounded."""
    lowest: Array
    """The least loss so far."""


def inspect_start(problem: Problem, tol: Array) -> Descent:
    """Judge the start without moving, as befits a closed form."""
    origin = jnp.zeros_like(problem.start)
    view = charts.look(problem, problem.loss, charts.first_chart(problem), origin)[0]
    return Descent(view, verdict.has_arrived(problem, view, tol), jnp.zeros((), int), None)


def descend(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    tol: Array,
    max_steps: Array,
    path_length: int = 0,
) -> Descent:
    """Step until the minimum is verified, the steps run out or the optimiser diverges."""
    stepper = optax.with_extra_args_support(optimizer)
    origin = jnp.zeros_like(problem.start)

    def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, walker, before = carry
        loss = _loss_at_width(problem, walker.width)
        view, gradient, hessian = charts.look(problem, loss, walker.chart, walker.position)
        arrived = verdict.has_arrived(problem, view, tol)
        # An optimiser may back out of a non-finite loss, but not from the start.
        lost = ~view.finite & (jnp.isinf(walker.lowest) | jnp.isnan(jnp.sum(walker.position)))
        running = ~arrived & ~lost & (count < max_steps)
        any_running = in_any_dataset(running)

        def advanced() -> _Walker:
            moved = _advance(problem, stepper, tol, walker, view, gradient, hessian)
            return select(running, moved, walker)

        path = before.path
        if path is not None:
            row = Path(view.theta, problem.loss(view.theta), view.distance(problem.size, raw=True))
            path = jax.tree.map(lambda rows, new: rows.at[count].set(new), path, row)
        descent = Descent(view, arrived, before.steps + running, path)
        return count + 1, any_running, lax.cond(any_running, advanced, lambda: walker), descent

    walker = _Walker(
        charts.first_chart(problem), origin, stepper.init(origin), jnp.ones(()), jnp.array(jnp.inf)
    )
    # The loop takes the first look too, so that the likelihood is compiled only once.
    blank = Descent(View.blank(origin), jnp.array(False), jnp.zeros((), int), None)
    if path_length:
        column = jnp.zeros(path_length)
        blank = blank._replace(path=Path(column[:, None] + origin, column, column))
    descent = lax.while_loop(lambda carry: carry[1], turn, (0, True, walker, blank))[3]
    rows = jnp.minimum(jnp.arange(path_length), descent.steps)
    return descent._replace(path=jax.tree.map(lambda column: column[rows], descent.path))


def _loss_at_width(problem: Problem, width: Array) -> Callable[[Array], Array]:
    if problem.smoothed is None:
        return problem.loss
    return functools.partial(problem.smoothed, width=width)


def _advance(
    problem: Problem,
    optimizer: optax.GradientTransformationExtraArgs,
    tol: Array,
    walker: _Walker,
    view: View,
    gradient: Array,
    hessian: Array,
) -> _Walker:
    """One step of the optimiser, which starts afresh in a new chart when the old one is outgrown."""
    # Only redraw at the best point so far: elsewhere the optimiser may need its state to get back.
    best = view.finite & (view.loss <= walker.lowest + 1e-14 * jnp.abs(walker.lowest))
    outgrown = charts.is_outgrown(walker.chart, view, walker.position, hessian)
    zoom = jnp.minimum(10 * walker.width, 1.0)
    new_chart, new_gradient, new_hessian = charts.redraw(problem, view, tol, zoom)
    origin = jnp.zeros_like(walker.position)
    chart, position, state, gradient, hessian = select(
        best & (outgrown | jnp.isinf(walker.lowest)),
        (new_chart, origin, optimizer.init(origin), new_gradient, new_hessian),
        (walker.chart, walker.position, walker.state, gradient, hessian),
    )
    loss = _loss_at_width(problem, walker.width)

    # optax's line searches refuse any keyword that `value_fn` does not name.
    def value_fn(position: Array, hessian: Array | None = None) -> Array:
        value = loss(chart.theta(problem.limits, position)) / chart.height
        return value

    gradient = gradient / chart.height
    updates, state = optimizer.update(
        gradient,
        state,
        position,
        value=view.loss / chart.height,
        grad=gradient,
        value_fn=value_fn,
        hessian=hessian / chart.height,
    )
    lowest = jnp.where(best, view.loss, walker.lowest)
    moved = _Walker(chart, position + updates, state, walker.width, lowest)
    if problem.smoothed is None:
        return moved
    # Once the rounded loss is minimised, sharpen it instead of stepping.
    sharper = walker._replace(width=walker.width / 10, lowest=jnp.array(jnp.inf))
    return select(view.distance(problem.size) < walker.width / 10, sharper, moved)
