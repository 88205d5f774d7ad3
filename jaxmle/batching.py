"""The arguments of `fit_many`, told apart into what datasets share and what each has."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxmle.data.arrays import as_array, is_traced
from jaxmle.data.censored import Binned, Censored
from jaxmle.data.frames import is_frame
from jaxmle.data.sample import Sample
from jaxmle.engine.task import Task
from jaxmle.errors import DataError, counted
from jaxmle.families import Family
from jaxmle.model import Model
from jaxmle.request import Options, Request, check_options, checked, make_task, read_data, shape_of


def read_batch(request: Request, datasets: Any) -> Task | list[Task | str]:
    """One stacked task if the datasets have one shape; otherwise a task or a complaint for each."""
    model = request.plan.model
    data = _read_datasets(model, datasets, request.plan.drop_missing)
    # Dropping rows makes a custom model's datasets unequal, as they cannot be padded.
    drops = request.plan.drop_missing and isinstance(model, Model) and not is_traced(data)
    if isinstance(data, _Separate):
        count, length = len(data), _common_length(data)
    else:
        count, length = _stacked_shape(data)
    options = _spread(request, count, length)
    _check_shared_options(request)
    if not (isinstance(data, _Separate) or drops or _any_separate(options)):
        return make_task(request, data, options, (count,))
    return [_task_or_complaint(request, _pick(data, i), _pick(options, i)) for i in range(count)]


def first_dataset(datasets: Any) -> Any:
    """Of a list, or of stacked arrays. What has no axis is shared."""
    if isinstance(datasets, list | tuple):
        return datasets[0] if datasets else None
    if isinstance(datasets, Mapping):
        return {name: first_dataset(value) for name, value in datasets.items()}
    has_axis = getattr(datasets, "shape", ()) and not is_frame(datasets)
    return next(iter(datasets[:1]), None) if has_axis else datasets


class _Separate(list[Any]):
    """One entry for each dataset. Not a pytree, so that `_pick` can tell it from the user's."""


def _read_datasets(model: Family | Model, datasets: Any, drop: bool) -> Any:
    if is_frame(datasets):
        raise DataError(
            "A data frame could hold a dataset in each row or in each column. "
            "Pass frame.to_numpy() for rows, dict(frame) for columns, or groups of its rows."
        )
    if isinstance(datasets, Mapping) and isinstance(model, Model):
        return Sample(model.arrays(datasets), None, {})
    is_array = getattr(datasets, "dtype", np.dtype(object)).kind in "biufc"
    if is_array and isinstance(model, Model):
        return Sample(as_array(datasets, "datasets", keep_integers=True), None, {})
    if is_array or isinstance(datasets, Censored | Binned):
        return read_data(model, datasets, _as_matrix)
    if isinstance(datasets, str) or not hasattr(datasets, "__iter__"):
        raise DataError(f"The datasets must be an array or a list, not {type(datasets).__name__}.")
    items = list(datasets)
    if not items:
        raise DataError("There are no datasets.")
    if all(np.isscalar(item) for item in items):
        raise DataError("Each dataset must be a sequence of values. For one dataset, use fit.")
    separate = _Separate(_or_complaint(read_data, model, item, None, drop) for item in items)
    if isinstance(model, Model) or is_traced(items) or not _common_length(separate):
        return separate
    if len({(sample.upper is None, sample.weights is None) for sample in separate}) > 1:
        return separate
    return jax.tree.map(lambda *arrays: np.array(arrays), *separate)


def _as_matrix(values: Any, _: str) -> Any:
    stacked = as_array(values, "datasets")
    if stacked.ndim < 2 or stacked.shape[2:] not in [(), (1,)]:
        raise DataError(
            f"The datasets must have shape (datasets, observations), not {stacked.shape}. "
            "For one dataset, use fit."
        )
    if not stacked.size:
        raise DataError("The datasets are empty.")
    return stacked.reshape(stacked.shape[:2])


def _common_length(datasets: _Separate) -> int | None:
    lengths = {None if isinstance(sample, str) else sample.length for sample in datasets}
    return lengths.pop() if len(lengths) == 1 else None


def _stacked_shape(data: Any) -> tuple[int, int]:
    shapes = [leaf.shape for leaf in jax.tree.leaves(data)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise DataError(f"Every array needs a first axis of datasets, but the shapes are {shapes}.")
    count, length = shapes[0][0], max((shape[1:] or (1,))[0] for shape in shapes)
    if not count or not length:
        raise DataError("The datasets are empty.")
    return count, length


def _spread(request: Request, count: int, length: int | None) -> Options:
    """The options, each with a first axis of datasets."""

    def spread(value: Any, what: str, rank: int, per_row: bool) -> Any:
        array: Any
        axes: tuple[int | None, ...]
        if isinstance(value, list | tuple) and len({np.shape(item) for item in value}) > 1:
            array, axes = _Separate(value), (len(value), None)
        else:
            array = as_array(value, what)
            axes = array.shape[: max(array.ndim - rank, 0)]
        if axes == (count,) and what != "weights":
            if per_row and count == length and count > 1:
                raise DataError(
                    f"The {count} values of {what} could be one for each dataset or one for each "
                    f"observation. Give them shape ({count}, 1) or (1, {count})."
                )
            return array
        if axes[:1] == (1,) and len(axes) == 2 and count > 1:
            array, axes = array[0], axes[1:]
        if len(axes) < 1 + per_row:
            return array.__array_namespace__().broadcast_to(array, (count, *array.shape))
        if axes[0] != count:
            raise DataError(f"There are {counted(count, 'dataset')}, but {axes[0]} rows of {what}.")
        return array[:, 0] if axes[1:] == (1,) and what != "weights" else array

    def each(values: dict[str, Any], per_row: bool = False) -> dict[str, Any]:
        ranks = {name: len(shape_of(request.plan.model, name)) for name in values}
        return {name: spread(value, name, ranks[name], per_row) for name, value in values.items()}

    weights, fixed, init, low, high, window = request.options
    weights = None if weights is None else spread(weights, "weights", 0, True)
    return Options(
        weights, each(fixed, True), each(init), each(low), each(high), each(window, True)
    )


def _any_separate(options: Options) -> bool:
    return any(isinstance(leaf, _Separate) for leaf in jax.tree.leaves(options))


def _pick(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _check_shared_options(request: Request) -> None:
    """An impossible option that all datasets share is the caller's mistake, not a dataset's."""

    def shared(values: dict[str, Any]) -> dict[str, Any]:
        return {name: as_array(value, name) for name, value in values.items() if np.isscalar(value)}

    fixed, init, low, high = map(shared, request.options[1:-1])
    bounds = {name: (low[name], high[name]) for name in low.keys() & high.keys()}
    check_options(request.plan.model, Task(Sample(None, None, {}), fixed, init, bounds, None, None))


def _task_or_complaint(request: Request, data: Any, options: Options) -> Task | str:
    if isinstance(data, str):
        return data
    task = _or_complaint(make_task, request, data, options)
    if isinstance(request.plan.model, Model) and not (isinstance(task, str) or is_traced(task)):
        task = _or_complaint(checked, request.plan, task)
    return task


def _or_complaint(read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except DataError as error:
        return str(error)
