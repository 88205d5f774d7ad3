"""Datasets that come with names, as a mapping or as the groups of a data frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmle.batching import first_dataset
from jaxmle.data.frames import groups, is_frame, is_grouped
from jaxmle.errors import DataError
from jaxmle.families import Family
from jaxmle.model import Model
from jaxmle.request import Options

_GROUP_IT = "Group it as the data is grouped, or pass a mapping by label."


def named_datasets(model: Family | Model, datasets: Any) -> dict[Any, Any] | None:
    """By label; None if they have none.

    For a custom model, a mapping with a key that it looks up is one pytree of stacked arrays.
    """
    if is_grouped(datasets):
        named = groups(datasets)
        is_wide = any(np.shape(group)[1:] > (1,) for group in named.values())
        if is_wide and isinstance(model, Family):
            raise DataError(
                'A family is fitted to one column. In pandas, pass frame.groupby("g")["x"]; in '
                'polars, dict(frame.group_by("g").agg("x").iter_rows()).'
            )
        return named
    if not isinstance(datasets, Mapping):
        return None
    keys = model.keys_read(first_dataset(datasets)) if isinstance(model, Model) else None
    return None if datasets.keys() & set(keys or ()) else dict(datasets)


def aligned(options: Options, named: dict[Any, Any]) -> Options:
    """With each option that has labels, or a pandas index, put in the order of the datasets."""

    def align(value: Any, what: str) -> Any:
        if is_grouped(value):
            value = groups(value)
        elif hasattr(value, "loc") and not is_frame(value):
            value = _split(value, named)
        if not isinstance(value, Mapping):
            if 1 < len(named) < rows and getattr(value, "shape", None) == (rows,):
                raise DataError(f"Found {what} for all rows together. {_GROUP_IT}")
            return value
        for label in named.keys() - value.keys():
            raise DataError(f"Found no value of {what} for the dataset {label!r}.")
        return [_beside(value[label], data) for label, data in named.items()]

    rows = sum(sum(getattr(data, "shape", ())[:1]) for data in named.values())
    weights, *by_name = options
    return Options(
        align(weights, "weights"), *({k: align(v, k) for k, v in d.items()} for d in by_name)
    )


def _beside(value: Any, data: Any) -> Any:
    """One dataset's option, in the order of its rows."""
    if not np.ndim(value):
        return [value]  # so that the stack of them is not taken for a value for each observation
    if hasattr(value, "loc") and hasattr(data, "loc") and not value.index.equals(data.index):
        is_shuffled = value.index.is_unique and set(value.index) == set(data.index)
        return value.loc[data.index] if is_shuffled else value
    return value


def _split(series: Any, named: dict[Any, Any]) -> Any:
    """A pandas series with a value for each label, or for each row of the grouped frame."""
    readings = []
    if len(series) == len(named) and set(series.index) == named.keys():
        readings.append(dict(series.items()))
    if series.index.is_unique and all(hasattr(data, "loc") for data in named.values()):
        first, *others = (data.index for data in named.values())
        rows = first.append(others)
        places = series.index.get_indexer(rows)
        if rows.is_unique and (places >= 0).all():
            ends = np.cumsum(list(map(len, named.values())))[:-1]
            readings.append(
                dict(zip(named, np.split(np.asarray(series)[places], ends), strict=True))
            )
    if len(readings) != 1:
        raise DataError(
            "The index of a pandas series among the options must hold either the datasets' labels "
            f"or each of their rows once, but this holds {'both' if readings else 'neither'}. "
            + _GROUP_IT
        )
    return readings[0]
