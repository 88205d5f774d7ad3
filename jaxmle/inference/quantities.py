"""Functions of the parameters, with their values and slopes at a fit's estimates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxmle.data.arrays import as_array
from jaxmle.distribution import by_component
from jaxmle.engine.compiled import SOLVERS_KEPT, Effort
from jaxmle.engine.layout import Layout
from jaxmle.engine.profile import Quantity
from jaxmle.families.everywhere import log_tails, quantile
from jaxmle.families.family import Family
from jaxmle.model import Model, Params
from jaxmle.precision import arithmetic
from jaxmle.special.forward import forward

if TYPE_CHECKING:
    from jaxmle.result import Fit


class Target(NamedTuple):
    """A quantity at one fit or a batch. The arrays have the batch's axes, then a flat one."""

    quantity: Quantity
    arguments: Any
    estimate: np.ndarray
    slopes: np.ndarray
    """With a further axis of parameters."""
    low: Any
    high: Any
    """`low` and `high` are its range, as far as that is known."""
    shaped: Callable[[np.ndarray], Any]
    """From a flat last axis to what the caller asked for."""
    is_users: bool = False
    periods: Any = 0.0
    """One turn for an angle, and otherwise 0."""

    def around(self, centre: np.ndarray) -> np.ndarray:
        """The estimates, with each angle turned to lie within half a turn of `centre`."""
        if not np.any(self.periods):
            return self.estimate
        with np.errstate(invalid="ignore"):
            turns = (self.estimate - centre) / np.where(self.periods, self.periods, np.inf)
        return self.estimate - self.periods * np.nan_to_num(turns).round()

    def se(self, cov: np.ndarray) -> np.ndarray:
        """By the delta method. NaN if it depends on a parameter that has no standard error."""
        is_known = cov == cov
        with np.errstate(invalid="ignore", over="ignore"):
            variance = np.vecdot(self.slopes @ np.where(is_known, cov, 0), self.slopes)
            is_unknown = (self.slopes != 0) @ ~is_known.diagonal(0, -2, -1)[..., None]
            return np.where(is_unknown[..., 0], np.nan, variance**0.5)


def parameters(fit: Fit) -> Target:
    layout, theta = fit._layout, fit._solution.theta
    low, high = layout.ranges()
    period = getattr(fit.model, "period", None) or 0.0
    periods = layout.each(lambda name, _: period * (name == "loc"))
    if period:
        low, high = (
            np.where(periods, theta - period / 2, low),
            np.where(periods, theta + period / 2, high),
        )
    quantity = Quantity(fit._free, lambda params, _, index: layout.flatten(params)[index])
    slopes = np.broadcast_to(np.eye(layout.size), (*theta.shape, layout.size))
    return Target(quantity, (), theta, slopes, low, high, layout.unflatten, periods=periods)


def of_function(fit: Fit, function: Callable[[Params], Any]) -> Target:
    """A user's function is traced on each call, since what it closes over may have changed."""
    if not callable(function):
        raise TypeError('derive needs a function of the parameters, such as lambda p: p["scale"].')
    rank = len(fit.shape)
    params = {
        k: jax.ShapeDtypeStruct(np.shape(v)[rank:], np.float64) for k, v in fit.params.items()
    }
    with arithmetic():
        try:
            traced, results = jax.make_jaxpr(lambda p: function(p), return_shape=True)(params)
        except jax.errors.JAXTypeError as error:
            advice = "derive differentiates its function, so write it with jax.numpy and no `if`."
            raise TypeError(advice) from error
    names, (leaves, structure) = sorted(params), jax.tree.flatten(results)

    def one(params: Params, constants: Any, index: Array) -> Array:
        found = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))(*(params[k] for k in names))
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in found])[index]

    def shaped(flat: np.ndarray) -> Any:
        parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=-1)
        shapes = (flat.shape[:-1] + leaf.shape for leaf in leaves)
        return jax.tree.unflatten(structure, [part.reshape(next(shapes))[()] for part in parts])

    quantity, constants = (
        Quantity((str(traced.jaxpr), *names), one),
        list(map(np.array, traced.consts)),
    )
    count = sum(leaf.size for leaf in leaves)
    return Target(
        quantity,
        constants,
        *_evaluated(fit, quantity, constants, count),
        -np.inf,
        np.inf,
        shaped,
        True,
    )


def of_distribution(fit: Fit, what: str, x: Any, fixed: Mapping[str, Any]) -> Target:
    """The "quantile" or "sf" at each of x."""
    family, estimate = fit.model, getattr(fit, what)(x, **fixed)
    assert isinstance(family, Family)
    x, *values = np.broadcast_arrays(as_array(x, "values"), *map(np.float64, fixed.values()))
    if what == "quantile" and family.discrete:
        raise ValueError("A count's quantile moves in jumps, so it has no such interval: use sf.")
    if what == "quantile" and not ((x > 0) & (x < 1)).all():
        raise ValueError("A quantile with an interval needs a probability strictly inside (0, 1).")
    arguments = x.ravel(), dict(zip(fixed, map(np.ravel, values), strict=True))
    whole, function = Layout.of(family, {}), quantile if what == "quantile" else _survival

    def one(params: Params, arguments: Any, index: Array) -> Array:
        x, fixed = jax.tree.map(lambda column: column[index], arguments)
        elements = dict(zip(whole.labels(), whole.flatten({**params, **fixed}), strict=True))

        def at(values: Params, x: Array) -> Array:
            theta = jnp.stack([values[label] for label in elements])
            own = {k: by_component(family, k, v) for k, v in whole.unflatten(theta).items()}
            return function(family, {name: values[name] for name in family.given} | own, x)

        return forward(at, elements, {**params, **fixed, **elements}, x)

    quantity = Quantity((what, family), one)
    slopes = _evaluated(fit, quantity, arguments, x.size)[1]
    slopes = np.where((fit._solution.ending > 0)[..., None, None], np.nan, slopes)  # in a limit
    low, high = family.support if what == "quantile" else (0.0, 1.0)
    flat = np.reshape(estimate, (*fit.shape, x.size))
    return Target(
        quantity,
        arguments,
        flat,
        slopes,
        low,
        high,
        lambda a: a.reshape(a.shape[:-1] + x.shape)[()],
    )


def _survival(family: Family, params: Params, x: Array) -> Array:
    return jnp.exp(log_tails(family, params, x)[1])


def _evaluated(fit: Fit, quantity: Quantity, arguments: Any, count: int) -> tuple[Any, Any]:
    def flat(array: np.ndarray) -> np.ndarray:
        return array.reshape(math.prod(fit.shape), *array.shape[len(fit.shape) :])

    theta, fixed = jax.tree.map(flat, (fit._solution.theta, fit._fixed))
    with arithmetic():
        found = _evaluator(quantity, fit.model, fit._free)(
            theta, fixed, arguments, np.arange(count)
        )
    values, slopes = (np.asarray(a).reshape(fit.shape + a.shape[1:]) for a in found)
    return np.where(np.asarray(fit.converged)[..., None], values, np.nan), slopes


@functools.lru_cache(SOLVERS_KEPT)
def _evaluator(quantity: Quantity, model: Family | Model, free: tuple[str, ...]) -> Any:
    layout = Layout({name: model.params[name] for name in free})

    def one(theta: Array, fixed: Params, arguments: Any, index: Array) -> tuple[Array, Array]:
        def value(theta: Array) -> Array:
            return quantity.function({**fixed, **layout.unflatten(theta)}, arguments, index)

        return value(theta), jax.jacfwd(value)(theta)

    each = jax.vmap(jax.vmap(one, (None, None, None, 0)), (0, 0, None, None))
    return jax.jit(each, compiler_options=Effort.QUICK.options)
