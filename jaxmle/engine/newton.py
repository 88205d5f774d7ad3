"""A safeguarded Newton method, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmle.engine import linalg
from jaxmle.engine.linalg import largest, product, total


class NewtonState(NamedTuple):
    """The last accepted point, flattened, and the longest step allowed from it."""

    params: Array
    value: Array
    gradient: Array
    radius: Array


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's method with a trust radius, for minimising a smooth function.

    The step is -H⁻¹g, with H's negative curvature reflected so that it leads downhill, and with
    no component longer than the radius. The next update judges it: a step that raised the value,
    or made anything non-finite, is taken three quarters of the way back. There is no inner line
    search, so an update costs one evaluation of the value, gradient and Hessian.

    `update` takes the keywords of `optax.lbfgs`: `value`, and `value_fn` from which it takes the
    Hessian. A caller that has the Hessian of the flattened parameters passes `hessian` instead.

    >>> def loss(x):
    ...     return jnp.sum(jnp.exp(x) - 2 * x)
    >>> optimizer, x = newton(), jnp.array([-3.0, 3.0])
    >>> state = optimizer.init(x)
    >>> for _ in range(10):
    ...     value, grad = jax.value_and_grad(loss)(x)
    ...     updates, state = optimizer.update(grad, state, x, value=value, value_fn=loss)
    ...     x = optax.apply_updates(x, updates)
    >>> bool(jnp.allclose(x, jnp.log(2)))
    True
    """
    return optax.GradientTransformationExtraArgs(_init, _update)


def _init(params: optax.Params) -> NewtonState:
    point = ravel_pytree(params)[0]
    radius = jnp.maximum(largest(jnp.abs(point)), 1)
    return NewtonState(point, jnp.full_like(radius, jnp.inf), jnp.zeros_like(point), radius)


def _update(
    updates: optax.Updates,
    state: NewtonState,
    params: optax.Params,
    *,
    value: Array,
    value_fn: Callable[[optax.Params], Array] | None = None,
    hessian: Array | None = None,
    **_: Any,
) -> tuple[optax.Updates, NewtonState]:
    point, unravel = ravel_pytree(params)
    gradient = ravel_pytree(updates)[0]
    if hessian is None:
        if value_fn is None:
            raise TypeError("newton needs `value_fn` or `hessian` as a keyword of `update`.")
        hessian = jax.hessian(lambda flat: value_fn(unravel(flat)))(point)

    taken = point - state.params
    length = largest(jnp.abs(taken))
    radius = jnp.maximum(state.radius, 2 * length)
    with jax.numpy_rank_promotion("allow"):
        step = _step(gradient, hessian, radius)
    accept = _is_progress(state, value, gradient, taken) & jnp.isfinite(total(total(hessian)))
    state = linalg.select(
        accept,
        NewtonState(point, jnp.asarray(value, point.dtype), gradient, radius),
        state._replace(radius=length / 4),
    )
    return unravel(jnp.where(accept, step, -0.75 * taken)), state


def _step(gradient: Array, hessian: Array, radius: Array) -> Array:
    axes = linalg.conjugate_axes(hessian)
    slope = product(axes.basis.T, gradient)
    # At a saddle the slope vanishes, yet either way along negative curvature leads down.
    nudge = -1e-3 * axes.curvature
    slope = jnp.where(jnp.abs(slope) < nudge, jnp.copysign(nudge, slope), slope)
    longest = radius / largest(jnp.abs(axes.basis))
    return product(axes.basis, linalg.limited_step(slope, axes.curvature, longest))


def _is_progress(state: NewtonState, value: Array, gradient: Array, taken: Array) -> Array:
    """Did the value fall? Where rounding hides that, did the slope along the step flatten?"""
    slope, earlier_slope = total(gradient * taken), total(state.gradient * taken)
    rounding = jnp.sqrt(jnp.finfo(gradient.dtype).eps) * jnp.abs(state.value)
    unclear = value <= state.value + rounding
    lower = (value <= state.value) | (unclear & (slope <= jnp.abs(earlier_slope) / 2))
    return lower & jnp.isfinite(value + slope)
