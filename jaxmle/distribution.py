"""The distribution that a fit stands for: its family's, or in a limit the simpler one's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle.data.arrays import as_array, is_traced
from jaxmle.data.rules import Rule, enforce
from jaxmle.engine.compiled import SOLVERS_KEPT, Effort
from jaxmle.engine.task import fixed_rules
from jaxmle.errors import require_known
from jaxmle.families.compound import Compound
from jaxmle.families.everywhere import beside_limits, log_density, log_tail, quantile
from jaxmle.families.family import Family, Limit
from jaxmle.model import Model
from jaxmle.precision import arithmetic, is_transformed

if TYPE_CHECKING:
    from jaxmle.result import Fit

# Each function, with the arguments that follow x. The two tails share a compilation.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "logpdf": (log_density,),
    "logcdf": (log_tail, False),
    "logsf": (log_tail, True),
    "quantile": (quantile,),
}
# Values are taken a block at a time, so that any number of them needs one of two compilations.
SMALL_BLOCK, LARGE_BLOCK = 64, 4096


def evaluate(fit: Fit, what: str, x: Any, fixed: Mapping[str, Any]) -> Any:
    """One of `FUNCTIONS`, or with no "log" in its name, the exponential of one."""
    if what not in FUNCTIONS:
        logs = evaluate(fit, "log" + what, x, fixed)
        return logs.__array_namespace__().exp(logs)
    if isinstance(fit.model, Model):
        return _custom_log_density(fit, fit.model, what, x, fixed)
    x = as_array(x, "probabilities" if what == "quantile" else "values")
    if what == "quantile" and not is_traced(x):
        rule = Rule((x < 0) | (x > 1), "impossible", "Each must be from 0 to 1.", "probabilities")
        enforce([rule], {"probabilities": x})
    if is_transformed():
        with arithmetic():
            result: Any = np.nan
            function, *rest = FUNCTIONS[what]
            for family, params, chosen in _parts(fit, x.shape, fixed):
                result = jax.numpy.where(chosen, function(family, params, x, *rest), result)
            return result
    return _on_host(fit, x, fixed, functools.partial(_in_blocks, what))


def by_dataset(fits: Fit, what: str, x: np.ndarray, fixed: Mapping[str, Any]) -> np.ndarray:
    """One of `FUNCTIONS` for a batch, where each dataset has its own row of x, or one fit's."""
    shape = np.broadcast_shapes(x.shape, *map(np.shape, fixed.values()))[len(fits.shape) :]
    return _on_host(fits, x, fixed, functools.partial(_in_blocks, what), shape)


def apply(fit: Fit, function: Any, fixed: Mapping[str, Any], *rows: np.ndarray) -> np.ndarray:
    """`function(family, params, *rows)`, for the family that one fit stands for."""
    arrays = np.broadcast_arrays(*rows, *fixed.values())[: len(rows)]
    family, params = standing_for(fit, fixed, arrays[0].shape)
    effort = Effort.QUICK if arrays[0].size <= LARGE_BLOCK else Effort.FULL
    with arithmetic():
        return np.asarray(_compiled(function, family, effort)(params, *arrays))


def standing_for(fit: Fit, fixed: Mapping[str, Any], shape: Any = ()) -> tuple[Family, Any]:
    """The family that one fit stands for, and its parameters."""
    [found] = [part[:2] for part in _parts(fit, shape, fixed) if part[2]]
    return found


def sample(fit: Fit, n: Any, seed: Any, fixed: Mapping[str, Any]) -> Any:
    shape, rng = tuple(map(operator.index, np.atleast_1d(n))), np.random.default_rng(seed)
    if is_transformed():
        raise TypeError("sample uses NumPy. Under jax.jit or jax.vmap, use quantile(uniforms).")
    if isinstance(fit.model, Model):
        if fit.shape:
            raise TypeError("Sampling a custom model needs one fit. Pick one: fits[0].")
        model, template = fit.model.template(n, fit._task and fit._task.sample.data)
        with arithmetic():
            key = jax.random.key(rng.integers(2**63))
            return jax.tree.map(np.asarray, model.draw({**fit.params, **fixed}, key, n, template))

    def draw(family: Family, params: dict[str, Any], like: np.ndarray) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            drawn = family.sample(params, rng, like.shape)
        if drawn is not None:
            return drawn
        uniforms = (rng.integers(2**52, size=like.shape) + 0.5) / 2**52
        return _in_blocks("quantile", family, params, uniforms)

    return _on_host(fit, np.broadcast_to(0.0, shape), fixed, draw)


def _on_host(
    fit: Fit, x: np.ndarray, fixed: Mapping[str, Any], function: Any, own: Any = None
) -> Any:
    """`function(family, params, x)` on flat arrays, for each family that some dataset ended in.

    If x and the fixed values have the batch's axes too, `own` is their shape without those.
    """
    result = None
    for family, params, chosen in _parts(
        jax.tree.map(np.asarray, fit), x.shape if own is None else own, fixed, own is not None
    ):
        values = jax.tree.leaves(params)
        shape = np.broadcast_shapes(x.shape, chosen.shape, *map(np.shape, values))
        result = np.full(shape, np.nan) if result is None else result
        chosen = functools.reduce(lambda kept, value: kept & ~np.isnan(value), values, chosen)
        if not (chosen.any() and result.size):
            continue
        where = ... if chosen.all() else np.broadcast_to(chosen, result.shape)

        def flat(array: Any, where: Any = where, shape: Any = result.shape) -> np.ndarray:
            return np.broadcast_to(array, shape)[where].reshape(-1)

        params = jax.tree.map(lambda v: v.reshape(()) if v.size == 1 else flat(v), params)
        result[where] = np.reshape(function(family, params, flat(x)), result[where].shape)
    assert result is not None
    return result[()]


def _parts(
    fit: Fit, shape: Any, fixed: Mapping[str, Any], is_stacked: bool = False
) -> Iterator[tuple[Family, Any, Any]]:
    """Each family that the fit may stand for, its parameters, and the datasets that it is for.

    The arrays have the batch's axes, then room for `shape`.
    """
    family, solution = fit.model, fit._solution
    assert isinstance(family, Family)
    values = fit.params | _known(fit, family, shape, fixed)
    if not family.closed_form:
        # Only a compound family is always checked to be one distribution at an infinite value.
        values = beside_limits(family, values, 1e30 if isinstance(family, Compound) else np.inf)
    values = {name: by_component(family, name, value) for name, value in values.items()}
    given = [] if is_stacked else jax.tree.leaves([values[name] for name in fixed])
    rank = max([len(shape), *map(np.ndim, given)])

    def spread(array: Any) -> Any:
        axes = np.shape(array)[len(fit.shape) :]
        return array.reshape(fit.shape + (1,) * (rank - len(axes)) + axes)

    params = {
        k: value if k in fixed else jax.tree.map(spread, value) for k, value in values.items()
    }
    code, own = spread(solution.ending), True
    for position, limit in enumerate(family.endings, 1):
        if isinstance(limit, Limit):
            own &= code != position
            extra = solution.extra.reshape(*code.shape, family.extras)
            yield limit.family, limit.simplify(params, extra), code == position
    yield family, params, own & (code >= 0)


def by_component(family: Family, name: str, value: Any) -> Any:
    """A mixture's parameter as a tuple, so that each component's value broadcasts like a scalar."""
    if name not in family.params or not family.params[name].shape:
        return value
    value = value + np.zeros(family.params[name].shape)
    return tuple(value[..., index] for index in range(value.shape[-1]))


def _known(fit: Fit, family: Family, shape: Any, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed values that are not in `fit.params`, or that replace those."""
    names = [name for name in [*family.params, *family.given] if name not in fit._free]
    known = {}
    for name, value in fixed.items():
        require_known(name, names, "fixed value")
        known[name] = as_array(value, name)
    for name in names:
        if name not in known and name not in fit.params:
            per_row = fit._task.sample.per_row[name] if fit._task else None
            if per_row is None or shape[-1:] != per_row.shape[-1:]:
                raise ValueError(
                    f"{name} differed between observations. Say which to use with {name}=..., "
                    "or give one value for each observation."
                )
            known[name] = per_row
    if not is_traced(known):
        enforce(fixed_rules(family, {name: known[name] for name in fixed}), known)
    return known


def _in_blocks(what: str, family: Family, params: dict[str, Any], x: np.ndarray) -> np.ndarray:
    if what != "logpdf":
        family.check_tails(params)
    size = SMALL_BLOCK if len(x) <= 16 * SMALL_BLOCK else LARGE_BLOCK
    function, *rest = FUNCTIONS[what]
    function = _compiled(function, family, Effort.QUICK if size == SMALL_BLOCK else Effort.FULL)

    def block(first: int) -> Any:
        rows: Any = slice(first, first + size)
        if first + size > len(x):
            rows = np.arange(first, first + size).clip(max=len(x) - 1)
        return function(jax.tree.map(lambda v: v[rows] if v.ndim else v, params), x[rows], *rest)

    with arithmetic():
        return np.concatenate([block(first) for first in range(0, len(x), size)])[: len(x)]


@functools.lru_cache(SOLVERS_KEPT)
def _compiled(function: Any, family: Family, effort: Effort) -> Callable[..., Any]:
    return jax.jit(functools.partial(function, family), compiler_options=effort.options)


def _custom_log_density(fit: Fit, model: Model, what: str, data: Any, fixed: Any) -> Any:
    if what != "logpdf" or fit.shape:
        raise TypeError(
            "A Model gives only pdf, logpdf and sample, for one fit. For more, subclass jm.Family."
        )
    with arithmetic():
        data = jax.tree.map(jax.numpy.array, model.arrays(data))
        logs = model.log_prob({**fit.params, **fixed}, data)
    return logs if is_traced(logs) else np.asarray(logs)[()]
