"""Datasets that come with names, as a mapping or as the groups of a data frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmle.data.frames import groups, is_frame, is_grouped
from jaxmle.errors import DataError
from jaxmle.families import Family
from jaxmle.model import Model
from jaxmle.request import Options


def named_datasets(model: Family | Model, datasets: Any) -> dict[Any, Any] | None:
    """By label; None if they have none.

    For a custom model, a mapping with a key that it looks up is one pytree of stacked arrays.
    """
    if is_grouped(datasets):
        return groups(datasets)
    if not isinstance(datasets, Mapping):
        return None
    if isinstance(model, Model) and set(model.keys_read(_unstacked(datasets)) or ()) & {*datasets}:
        return None
    return dict(datasets)


def _unstacked(stacks: Any) -> Any:
    if isinstance(stacks, Mapping):
        return {name: _unstacked(stack) for name, stack in stacks.items()}
    return stacks[0] if len(getattr(stacks, "shape", ())) > 1 and not is_frame(stacks) else stacks


def aligned(options: Options, named: dict[Any, Any]) -> Options:
    """With each option that has labels, or a pandas index, put in the order of the datasets."""

    def align(value: Any, what: str) -> Any:
        if is_grouped(value):
            value = groups(value)
        elif hasattr(value, "loc") and not is_frame(value):
            value = _split(value, named)
        if not isinstance(value, Mapping):
            return value
        for label in named.keys() - value.keys():
            raise DataError(f"Found no value of {what} for the dataset {label!r}.")
        # A row for each dataset, which cannot be taken for a value for each observation.
        return [value[label] if np.ndim(value[label]) else [value[label]] for label in named]

    weights, *by_name = options
    return Options(
        align(weights, "weights"), *({k: align(v, k) for k, v in d.items()} for d in by_name)
    )


def _split(series: Any, named: dict[Any, Any]) -> Any:
    """A pandas series with a value for each label, or for each row of the grouped frame."""
    if len(series) == len(named) and set(series.index) == named.keys():
        return dict(series.items())
    if series.index.is_unique and all(hasattr(data, "loc") for data in named.values()):
        first, *others = (data.index for data in named.values())
        places = series.index.get_indexer(first.append(others))
        if (places >= 0).all():
            ends = np.cumsum(list(map(len, named.values())))[:-1]
            return dict(zip(named, np.split(np.asarray(series)[places], ends), strict=True))
    raise DataError(
        "A pandas series among the options must be indexed by the datasets' labels, or uniquely by "
        "their rows. Otherwise group it as the data is grouped, or pass series.to_numpy()."
    )
