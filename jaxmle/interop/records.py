"""A fit's results as a data frame, and as JSON values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.engine.layout import element_label
from jaxmle.status import Status

if TYPE_CHECKING:
    from jaxmle.result import Fit

TOTALS = ("loglik", "aic", "bic", "n_obs")


def to_frame(fit: Fit) -> Any:
    import pandas as pd

    estimates, errors = _flat(fit, fit.params), _flat(fit, fit.se)
    if not fit.shape:
        frame = pd.DataFrame({"estimate": estimates, "se": errors})
        return frame.rename_axis("parameter")
    columns = [
        *estimates.items(),
        *((f"{name}_se", values) for name, values in errors.items()),
        *((name, getattr(fit, name)) for name in TOTALS),
        ("status", _status_names(fit)),
    ]
    index = None if fit.labels is None else pd.Index(list(fit.labels))
    if len(fit.shape) > 1:
        axes = [*map(range, fit.shape[:-1]), range(fit.shape[-1]) if index is None else index]
        index = pd.MultiIndex.from_product(axes)
    series = [pd.Series(np.ravel(values), index, name=name) for name, values in columns]
    return pd.concat(series, axis=1)  # which keeps a parameter that is named like a total


def _flat(fit: Fit, values: dict[str, Any]) -> dict[str, Any]:
    return {
        element_label(name, index): np.asarray(array)[..., *index][()]
        for name, array in values.items()
        for index in np.ndindex(np.shape(array)[len(fit.shape) :])
    }


def _status_names(fit: Fit) -> Any:
    return np.array(list(map(str, Status)))[np.asarray(fit.status)]


def to_dict(fit: Fit) -> dict[str, Any]:
    fields = ("params", "se", "free", "cov", *TOTALS, "steps", "converged", "message")
    found = {"model": fit.model.name, "status": _status_names(fit)}
    found |= {name: getattr(fit, name) for name in fields}
    if fit.shape:
        found["labels"] = fit.labels
    else:
        found["limit"] = fit.limit and {"model": fit.limit[0].name, "params": fit.limit[1]}
    return _json(found)


def _json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "-" * (value < 0) + "Infinity"
    return value if isinstance(value, int | float | None) else str(value)
