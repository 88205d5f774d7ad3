"""The arguments of `fit` and `fit_many`, checked and turned into a plan and tasks."""

import copy
import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxmle import families, interop
from jaxmle.constraints import Constraint
from jaxmle.data.arrays import as_array, as_filled_leaf, as_leaf, as_vector, is_traced, namespace
from jaxmle.data.censored import Binned, Censored
from jaxmle.data.rules import enforce
from jaxmle.data.sample import WINDOW_ENDS, Sample
from jaxmle.engine.custom import observations
from jaxmle.engine.newton import newton
from jaxmle.engine.task import (
    OTHER_STEPS,
    Plan,
    Task,
    data_rules,
    option_rules,
    unused_rows,
)
from jaxmle.errors import DataError, counted, require_known
from jaxmle.families import Family
from jaxmle.model import Model
from jaxmle.precision import arithmetic

MOST_TRACED_STEPS = 1_000_000
_NEEDS_TAILS = (
    "needs a family, which has tail probabilities. Subclass jm.Family, or write the censoring or "
    "truncation into your Model's log_prob."
)


class Options(NamedTuple):
    """The options that may differ between datasets, by checked names but otherwise as given."""

    weights: Any
    fixed: dict[str, Any]
    init: dict[str, Any]
    low: dict[str, Any]
    high: dict[str, Any]
    window: dict[str, Any]
    """The two ends of `truncate`, or neither."""


class Request(NamedTuple):
    plan: Plan
    options: Options
    tol: Any
    max_steps: Any


def read_request(
    model: Family | Model,
    weights: Any,
    fixed: Mapping[str, Any] | None,
    bounds: Mapping[str, Any] | None,
    truncate: Any,
    init: Mapping[str, Any] | None,
    optimizer: optax.GradientTransformation | None,
    max_steps: int | None,
    tol: float,
    trace: bool,
    missing: str,
) -> Request:
    """Check everything that does not depend on the data."""
    options = _read_options(model, weights, fixed, bounds, truncate, init)
    require_known(missing, ("raise", "drop"), "choice for missing")
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError("The optimizer must be an optax transformation, such as optax.adam(0.05).")
    plan = Plan.default(model, options.fixed, missing == "drop")
    if max_steps is None:
        max_steps = plan.default_steps if optimizer is None else OTHER_STEPS
    if not isinstance(max_steps, numbers.Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number, 0 or more, not {max_steps!r}.")
    if trace and max_steps > MOST_TRACED_STEPS:
        raise ValueError(f"With trace=True, max_steps can be at most {MOST_TRACED_STEPS:,}.")
    if not isinstance(tol, numbers.Real) or not 0 < tol < np.inf:
        raise ValueError(f"tol must be a positive number of standard errors, not {tol!r}.")
    descend = bool(optimizer is not None or options.init or trace)
    plan = plan._replace(
        optimizer=optimizer or plan.optimizer or (newton() if descend else None),
        path_length=int(max_steps) + 1 if trace else 0,
        displace=descend,
        hessian_free=plan.hessian_free and optimizer != newton(),
    )
    return Request(plan, options, np.float64(tol), np.int64(max_steps))


def read_model(model: Any) -> Family | Model:
    if isinstance(model, str):
        return families.get(model)
    if interop.is_numpyro_distribution(model):
        return interop.from_numpyro(model)
    if not isinstance(model, Family | Model):
        found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"The model must be a family, its name or a jm.Model, not {found}.")
    if isinstance(model, Family) and vars(model):
        return copy.copy(model)  # its attributes are compiled in, and the caller may reset them
    return model


def model_for(model: Any, data: Any) -> Family | Model:
    model = read_model(model)
    return model.for_data(data) if isinstance(model, Model) else model


def _read_options(
    model: Family | Model, weights: Any, fixed: Any, bounds: Any, truncate: Any, init: Any
) -> Options:
    fixed = _by_name(fixed, "fixed", [*model.params, *model.given])
    bounds, init = _by_name(bounds, "bounds", model.params), _by_name(init, "init", model.params)
    for name in model.given:
        if name not in fixed:
            raise ValueError(f"The {model.name} family needs {name}: pass fixed={{{name!r}: ...}}.")
    for name in fixed.keys() & (bounds.keys() | init.keys()):
        raise ValueError(f"{name!r} is fixed, so it can have neither bounds nor a starting value.")
    low, high = {}, {}
    for name, ends in bounds.items():
        _require_pair(ends, f"bounds[{name!r}]")
        own = model.params[name]
        if type(own) is not Constraint:
            raise ValueError(
                f"The elements of {name!r} are tied together, so it cannot be bounded."
            )
        low[name] = own.low if _is_open(ends[0], -np.inf) else ends[0]
        high[name] = own.high if _is_open(ends[1], np.inf) else ends[1]
    return Options(weights, fixed, init, low, high, _read_window(model, truncate))


def _read_window(model: Family | Model, truncate: Any) -> dict[str, Any]:
    if truncate is None:
        return {}
    _require_pair(truncate, "truncate")
    if isinstance(model, Model):
        raise TypeError(f"truncate= {_NEEDS_TAILS}")
    (low, high), (low_name, high_name) = truncate, WINDOW_ENDS
    if _is_open(low, -np.inf) and _is_open(high, np.inf):
        return {}
    return {low_name: -np.inf if low is None else low, high_name: np.inf if high is None else high}


def _require_pair(ends: Any, what: str) -> None:
    if not isinstance(ends, tuple | list | np.ndarray | jax.Array) or len(ends) != 2:
        raise ValueError(f"{what} must be (low, high), with None for an open end.")


def _is_open(end: Any, infinity: float) -> bool:
    return end is None or (isinstance(end, float) and end == infinity)


def _by_name(values: Any, option: str, names: Any) -> dict[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"{option} must map parameter names to values, such as {{'scale': ...}}.")
    for name in values:
        require_known(name, names, f"parameter in {option}")
    return dict(values)


def read_data(model: Family | Model, data: Any, read: Any = None, drop: bool = False) -> Sample:
    """One dataset, as arrays. `read` takes the place of the usual reader of each."""
    if isinstance(data, Censored | Binned):
        if isinstance(model, Model):
            raise TypeError(f"jm.{type(data).__name__} {_NEEDS_TAILS}")
        sample = jax.tree.map(lambda array: (read or as_vector)(array, "data"), data.sample())
    elif isinstance(model, Family):
        sample = Sample((read or as_vector)(data, "data"), None, {})
    else:
        gaps: list[np.ndarray] = []
        data = model.arrays(
            data, functools.partial(as_filled_leaf, gaps) if drop else read or as_leaf
        )
        sample = Sample(data, np.where(np.any(gaps, axis=0), np.nan, 1.0) if gaps else None, {})
    leaves = jax.tree.leaves(sample.data)
    if not any(leaf.size for leaf in leaves if leaf.ndim or len(leaves) == 1):
        raise DataError("The data is empty.")
    return sample


def make_task(
    request: Request, sample: Sample, options: Options, batch: tuple[int, ...] = ()
) -> Task:
    """Check the options' shapes against the data. Every array has the leading axes `batch`."""
    model = request.plan.model
    # A custom model's number of observations is known only once it is traced.
    length = sample.data.shape[-1] if isinstance(model, Family) else None

    def per_row(array: Any, what: str, shape: tuple[int, ...] = ()) -> Any:
        found = array.shape[len(batch) :]
        if found[1:] == (1,) and not shape:
            array, found = array[..., 0], found[:1]
        if not found or found[1:] != shape or length not in (None, found[0]):
            wanted = "each observation" if length is None else f"each of {counted(length, 'row')}"
            raise DataError(f"The {what} must have one value for {wanted}, not shape {found}.")
        return array

    def shared(values: dict[str, Any], option: str) -> dict[str, Any]:
        arrays = {name: as_array(value, f"{option}[{name!r}]") for name, value in values.items()}
        for name, array in arrays.items():
            if array.shape[len(batch) :] not in [(), shape_of(model, name)]:
                raise ValueError(
                    f"{option}[{name!r}] must have shape {shape_of(model, name)}, "
                    f"not {array.shape[len(batch) :]}."
                )
        return arrays

    fixed, varying = {}, {}
    for name, value in options.fixed.items():
        array, shape = as_array(value, name), shape_of(model, name)
        if array.shape[len(batch) :] == shape:
            fixed[name] = array
        elif array.ndim == len(batch):
            fixed[name] = array.reshape(batch + (1,) * len(shape)) + np.zeros(shape)
        elif shape and isinstance(model, Family):
            raise ValueError(f"fixed[{name!r}] must be a number, or one for each component.")
        else:
            varying[name] = per_row(array, name, shape)
    weights = options.weights
    if weights is not None:
        weights = per_row(as_array(weights, "weights"), "weights")
    if sample.weights is not None:  # counts of bins, or gaps; a negative factor must stay one
        counts, xp = sample.weights, namespace(sample, weights)
        weights = counts if weights is None else xp.where(counts < 0, counts, counts * weights)
    named = [(as_array(options.window[what], what), what) for what in WINDOW_ENDS if options.window]
    ends = [end[..., None] if end.ndim == len(batch) else per_row(end, what) for end, what in named]
    low, high = shared(options.low, "bounds"), shared(options.high, "bounds")
    bounds = {name: (low[name], high[name]) for name in low}
    sample = Sample(sample.data, weights, varying, sample.upper, tuple(ends) or None)
    return Task(sample, fixed, shared(options.init, "init"), bounds, request.tol, request.max_steps)


def shape_of(model: Family | Model, name: str) -> tuple[int, ...]:
    return model.params[name].shape if name in model.params else ()


def check_options(model: Family | Model, task: Task) -> None:
    """Refuse impossible fixed values, starts and bounds. Traced ones give INVALID_DATA instead."""
    for broken, advice in option_rules(model, task):
        if not is_traced(broken) and broken.any():
            raise ValueError(advice)


def checked(plan: Plan, task: Task) -> Task:
    """The task without the rows that do not count. Raises `DataError` for a value it cannot use."""
    sample, length = task.sample, task.sample.length
    if plan.drop_missing and isinstance(plan.model, Model):
        _require_rows(plan.model, task)
    unused = unused_rows(plan.model, sample, plan.drop_missing)
    if unused.all() or (sample.weights is not None and not sample.weights.any()):
        raise DataError("The data is empty: every row is missing or has zero weight.")
    positions = None
    if unused.any():
        task = task._replace(sample=sample.map_rows(lambda rows: rows[~unused], length))
        positions = np.flatnonzero(~unused)
    if broken := [rule for rule in data_rules(plan.model, task) if np.count_nonzero(rule.broken)]:
        enforce(broken, task.known | task.sample.quoted(), positions)
    return task


def _require_rows(model: Model, task: Task) -> None:
    length = task.sample.length
    if task.sample.missing(length).any():
        with arithmetic():
            if observations(model, task) != length:
                raise DataError(
                    'missing="drop" needs log_prob to give one value for each row of the data. '
                    "Remove the missing values before fitting."
                )
