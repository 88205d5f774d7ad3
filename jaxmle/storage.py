"""The stored form of a fit: built-in containers and NumPy arrays, which outlive any layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmle import families
from jaxmle.data.sample import Sample
from jaxmle.engine.search import Solution
from jaxmle.engine.task import Separate, Task
from jaxmle.families.compound import Compound
from jaxmle.families.family import Family
from jaxmle.families.inflation import ZeroInflated
from jaxmle.families.mixing import Mixture
from jaxmle.model import Model

if TYPE_CHECKING:
    from jaxmle.result import Fit

FORMAT = 3
_COMPOUNDS: dict[str, type[Compound]] = {"mixture": Mixture, "zero_inflated": ZeroInflated}


def state_of(fit: Fit) -> dict[str, Any]:
    def plain(task: Task | str | None) -> Any:
        if not isinstance(task, Task):
            return task
        fields = task._asdict() | {"sample": task.sample._asdict()}
        return {name: value for name, value in fields.items() if name != "query"}

    fit = jax.tree.map(np.asarray, fit)
    return {
        "format": FORMAT,
        "model": _stored(fit.model),
        "free": fit._free,
        "drop_missing": fit._drop_missing,
        "separate": fit._separate and [plain(task) for task in fit._separate.tasks],
        "solution": fit._solution._asdict(),
        "fixed": fit._fixed,
        "task": plain(fit._task),
        "labels": fit.labels,
    }


def fields_from(state: dict[str, Any]) -> dict[str, Any]:
    def task(plain: Any) -> Any:
        if not isinstance(plain, dict):
            return plain
        return Task(**plain)._replace(sample=Sample(**plain["sample"]))

    if state["format"] > FORMAT:
        raise ValueError("This fit was stored by a later release of jaxmle: upgrade to open it.")
    separate = state["separate"]
    return {
        "model": _restored(state["model"]),
        "_free": state["free"],
        "_drop_missing": state["drop_missing"],
        "_separate": None if separate is None else Separate([task(plain) for plain in separate]),
        "_solution": Solution(**state["solution"]),
        "_fixed": state["fixed"],
        "_task": task(state["task"]),
        "labels": state.get("labels"),
    }


def _stored(model: Family | Model) -> Any:
    """A built-in family by its name, and a compound one as its kind and arguments."""
    for kind, compound in _COMPOUNDS.items():
        if type(model) is compound:
            return kind, _stored(model.family), *model.recipe[1:]
    return model.name if families.BY_NAME.get(model.name) == model else model


def _restored(stored: Any) -> Any:
    if isinstance(stored, tuple):
        return _COMPOUNDS[stored[0]](_restored(stored[1]), *stored[2:])
    return families.get(stored) if isinstance(stored, str) else stored
