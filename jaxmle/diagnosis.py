"""Why a custom likelihood cannot be followed from its start: which row, and which parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle.data.sample import Sample
from jaxmle.engine.task import unused_rows
from jaxmle.errors import counted, listed
from jaxmle.model import Model
from jaxmle.precision import arithmetic

if TYPE_CHECKING:
    from jaxmle.result import Fit

_CURE = "Pass init= with values under which every observation is possible"


def bad_start(fit: Fit) -> str:
    theta = fit._solution.theta
    if not isinstance(fit.model, Model) or fit._task is None or np.isnan(theta).any():
        return f"The log likelihood or its derivatives are not finite at the start. {_CURE}."
    model, task, layout = fit.model, fit._checked_task(), fit._layout
    positions = np.flatnonzero(~unused_rows(model, fit._task.sample, fit._drop_missing))
    start = listed([f"{name} = {value:g}" for name, value in zip(fit.free, theta, strict=True)])

    def rows(theta: Any, sample: Sample) -> Any:
        params = layout.unflatten(theta) | task.fixed | sample.per_row
        values = jnp.ravel(model.log_prob(params, sample.data))
        return values if sample.weights is None else jnp.where(sample.weights > 0, values, 0.0)

    with arithmetic():
        values = np.asarray(jax.jit(rows)(theta, task.sample))
        has_rows = len(values) == task.sample.length
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            first = positions[bad[0]] if has_rows else bad[0]
            place = f" for {counted(len(bad), 'row')}, {'the first ' * (len(bad) > 1)}at position"
            return (
                f"The log likelihood is not finite at the start, {start}: it is {values[bad[0]]}"
                f"{f'{place} {first}' * (len(values) > 1)}. {_CURE}, or give a parameter the "
                "constraint that its formula needs, such as jm.positive() for a scale. An index "
                "that is out of range can give NaN too."
            )
        gradient = jax.jit(jax.grad(lambda *arguments: rows(*arguments).sum()))

        def is_broken(sample: Sample) -> np.ndarray:
            return ~np.isfinite(gradient(theta, sample))

        if not (broken := is_broken(task.sample)).any():
            return (
                f"The second derivatives are not finite at the start, {start}. A root, power or "
                "norm of 0 is the usual cause: pass init= with other values."
            )
        row = _culprit(task.sample, is_broken) if has_rows else None
    return (
        f"The gradient in {listed([fit.free[i] for i in np.flatnonzero(broken)])} is not finite at "
        f"the start{'' if row is None else f', for the row at position {positions[row]}'}, though "
        "the log likelihood is. The usual cause is a jnp.where whose other branch is NaN or "
        "infinite. Give that branch a safe input, as in jnp.where(ok, f(jnp.where(ok, x, 1.0)), "
        "0.0). For a root or norm of 0, pass init= with other values."
    )


def _culprit(sample: Sample, is_broken: Callable[[Sample], np.ndarray]) -> int | None:
    """A row that breaks the gradient by itself, by bisection. None if every row does.

    A zero weight cannot hide a NaN, so the other rows are overwritten.
    """
    places = np.arange(sample.length)

    def breaks(first: int, last: int) -> bool:
        picked = np.where((first <= places) & (places < last), places, first)
        return bool(is_broken(sample.map_rows(lambda a: a[picked], len(places))).any())

    first, last = 0, len(places)
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (first, middle) if breaks(first, middle) else (middle, last)
    is_general = first == 0 and all(breaks(i, i + 1) for i in places[:: len(places) // 16 + 1])
    return first if breaks(first, last) and not is_general else None
