"""The compiled loop that every optimiser runs in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.engine import chart as charts
from jaxmle.engine import verdict
from jaxmle.engine.chart import Chart, View
from jaxmle.engine.linalg import largest, select, some, total
from jaxmle.engine.problem import Problem
from jaxmle.special.branching import in_any_dataset

PATIENCE, LONG_SEARCH = 30, 150


class Path(NamedTuple):
    """One row for the start and each step. Rows past the last step repeat it."""

    theta: Array
    loss: Array
    distance: Array


class Descent(NamedTuple):
    """Where the loop ended."""

    view: View
    best: Array
    """The parameters with the least loss that it met."""
    arrived: Array
    steps: Array
    path: Path | None
    ending: Array
    """The problem's code for why the search stopped short, or 0."""


class _Walker(NamedTuple):
    """An optimiser's progress in one chart."""

    chart: Chart
    position: Array
    state: optax.OptState
    width: Array
    """The relative width over which kinks are rounded."""
    zoom: Array
    """Caps the units of a chart. It grows after steady progress and shrinks after setbacks."""
    best: Array
    """The position of the least loss."""
    lowest: Array
    """That loss; infinite before the first look."""
    nearest: Array
    """The distance left from there."""
    setbacks: Array
    """How many steps ended above it."""
    looking_again: Array


def _set_out(
    chart: Chart,
    position: Array,
    optimizer: optax.GradientTransformation,
    width: ArrayLike = 1.0,
    zoom: ArrayLike = 1.0,
) -> _Walker:
    width, zoom, far, none = (jnp.asarray(number, float) for number in (width, zoom, jnp.inf, 0))
    state = optimizer.init(position)
    return _Walker(chart, position, state, width, zoom, position, far, far, none, jnp.array(False))


def inspect_start(problem: Problem, tol: Array) -> Descent:
    """Judge the start without moving, as befits a closed form."""
    origin = jnp.zeros_like(problem.start)
    view = charts.look(problem, problem.loss, charts.first_chart(problem), origin)[0]
    arrived, zero = verdict.has_arrived(problem, view, tol), jnp.zeros((), int)
    return Descent(view, view.theta, arrived, zero, None, zero)


def descend(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    tol: Array,
    max_steps: ArrayLike,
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
        starting = jnp.isinf(walker.lowest)
        ending = before.ending
        if problem.ending is not None:
            is_best = starting | (view.loss <= walker.lowest)
            ending = problem.ending(view, is_best)
        running = ~arrived & (view.finite | ~starting) & (ending == 0) & (count < max_steps)
        if problem.is_futile is not None:
            running &= (count < LONG_SEARCH) | ~problem.is_futile(view)
        any_running = in_any_dataset(running)

        def advanced() -> _Walker:
            moved = _advance(problem, stepper, tol, walker, view, gradient, hessian)
            return select(running, moved, walker)

        path = before.path
        if path is not None:
            row = Path(view.theta, problem.loss(view.theta), view.distance(problem.size, raw=True))
            path = jax.tree.map(lambda rows, new: rows.at[count].set(new), path, row)
        descent = Descent(view, origin, arrived, before.steps + running, path, ending)
        return count + 1, any_running, lax.cond(any_running, advanced, lambda: walker), descent

    walker = _set_out(charts.first_chart(problem), origin, stepper)
    # The loop takes the first look too, so that the likelihood is compiled only once.
    zero = jnp.zeros((), int)
    blank = Descent(View.blank(origin), origin, jnp.array(False), zero, None, zero)
    if path_length:
        column = jnp.zeros(path_length)
        blank = blank._replace(path=Path(column[:, None] + origin, column, column))
    _, _, walker, descent = lax.while_loop(lambda carry: carry[1], turn, (0, True, walker, blank))
    descent = descent._replace(best=walker.chart.theta(problem.limits, walker.best))
    rows = jnp.minimum(jnp.arange(path_length), descent.steps)
    return descent._replace(path=jax.tree.map(lambda column: column[rows], descent.path))


def _loss_at_width(problem: Problem, width: Array) -> Callable[[Array], Array]:
    smoothed = problem.smoothed
    return problem.loss if smoothed is None else lambda theta: smoothed(theta, width)


def _advance(
    problem: Problem,
    optimizer: optax.GradientTransformationExtraArgs,
    tol: Array,
    walker: _Walker,
    view: View,
    gradient: Array,
    hessian: Array,
) -> _Walker:
    """One step of the optimiser, which starts afresh in a new chart when the old is outgrown."""
    outgrown = charts.is_outgrown(walker.chart, view, walker.position, hessian)
    outgrown |= jnp.isinf(walker.lowest)
    distance = view.distance(problem.size)
    # Close to the minimum, rounding hides a gain in the loss but not in the distance.
    unclear = _is_unclear(walker.lowest, view.loss)
    improved = view.finite & jnp.where(
        unclear, distance <= walker.nearest, view.loss < walker.lowest
    )
    walker = select(
        improved,
        walker._replace(best=walker.position, lowest=view.loss, nearest=distance),
        walker._replace(setbacks=walker.setbacks + 1),
    )
    # Only redraw at the best point so far: elsewhere the optimiser may need its state to get back.
    zoom = _next_zoom(problem, walker, view.theta)
    chart, *derivatives = charts.redraw(problem, view, tol, zoom)
    afresh = _set_out(chart, jnp.zeros_like(gradient), optimizer, walker.width, zoom)
    afresh = afresh._replace(lowest=view.loss, nearest=distance)
    look_again = improved & ~view.sharp & ~walker.looking_again
    walker, gradient, hessian = select(
        improved & outgrown, (afresh, *derivatives), (walker, gradient, hessian)
    )
    moved = _step(problem, optimizer, walker, view.loss, gradient, hessian)
    # A blurred view gives a better chart, but no step worth taking.
    moved = select(
        look_again, walker._replace(lowest=jnp.array(jnp.inf), looking_again=look_again), moved
    )
    # Steps of a fixed length circle the minimum for ever, or leave the support and turn to NaN.
    # So go back and take shorter ones.
    retry = _set_out(walker.chart, walker.best, optimizer, walker.width, walker.zoom / 16)
    moved = select((walker.setbacks > PATIENCE) | jnp.isnan(total(walker.position)), retry, moved)
    if problem.smoothed is None:
        return moved
    # Once the rounded loss is minimised, sharpen it instead of stepping.
    sharper = _set_out(walker.chart, walker.position, optimizer, walker.width / 10, walker.width)
    return select((distance < walker.width / 10) & ~some(view.curvature < 0), sharper, moved)


def _is_unclear(other: Array, loss: Array) -> Array:
    return jnp.abs(other - loss) < 1e-13 * (1 + jnp.abs(loss))


def _next_zoom(problem: Problem, walker: _Walker, theta: Array) -> Array:
    """Like a trust radius, it grows past 1 only while the optimiser makes use of it."""
    legs = walker.chart.basis * walker.position
    used = largest(largest(jnp.abs(legs.T) * (problem.limits.slope(theta) / problem.unit(theta))))
    zoom = walker.zoom * jnp.where(walker.setbacks > 0, 0.5, 2.0)
    return jnp.minimum(zoom, jnp.maximum(8 * used, 1.0))


def _step(
    problem: Problem,
    optimizer: optax.GradientTransformationExtraArgs,
    walker: _Walker,
    value: Array,
    gradient: Array,
    hessian: Array,
) -> _Walker:
    chart, loss = walker.chart, _loss_at_width(problem, walker.width)

    # optax's line searches refuse any keyword that `value_fn` does not name.
    def value_fn(position: Array, hessian: Array | None = None) -> Array:
        reached = loss(chart.theta(problem.limits, position))
        # A rise that is only rounding would stall a line search just short of the minimum.
        noise = jnp.where(_is_unclear(reached, value), jnp.maximum(reached - value, 0), 0)
        return (reached - lax.stop_gradient(noise)) / chart.height

    gradient = gradient / chart.height
    updates, state = optimizer.update(
        gradient,
        walker.state,
        walker.position,
        value=value / chart.height,
        grad=gradient,
        value_fn=value_fn,
        hessian=hessian / chart.height,
    )
    return walker._replace(position=walker.position + updates, state=state)
