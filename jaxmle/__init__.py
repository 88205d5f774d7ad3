"""Maximum likelihood fitting with JAX and optax that is right, or says why not."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxmle import families, special
from jaxmle.constraints import interval, positive, real
from jaxmle.data.censored import Binned, Censored
from jaxmle.data.rows import Rows
from jaxmle.engine.newton import newton
from jaxmle.errors import DataError, FitError
from jaxmle.families.combine import mixture, zero_inflated
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.fitting import fit, fit_many
from jaxmle.model import Model
from jaxmle.result import Fit, Trace
from jaxmle.status import Status

if TYPE_CHECKING:
    from jaxmle import plot

__all__ = [
    "Binned",
    "Censored",
    "DataError",
    "Family",
    "Fit",
    "FitError",
    "Limit",
    "Model",
    "Obstacle",
    "Rows",
    "Status",
    "Trace",
    "families",
    "fit",
    "fit_many",
    "interval",
    "mixture",
    "newton",
    "plot",
    "positive",
    "real",
    "special",
    "zero_inflated",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # matplotlib is slow to import, so it waits until it is wanted
        return importlib.import_module("jaxmle.plot")
    raise AttributeError(f"module 'jaxmle' has no attribute {name!r}")
