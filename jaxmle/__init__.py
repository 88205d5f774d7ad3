"""Maximum likelihood fitting with JAX and optax that is right, or says why not."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxmle import families, special
from jaxmle.comparison import Comparison, compare
from jaxmle.constraints import interval, positive, real
from jaxmle.data.censored import Binned, Censored
from jaxmle.data.rows import Rows
from jaxmle.engine.newton import newton
from jaxmle.errors import DataError, FitError
from jaxmle.families.combine import mixture, zero_inflated
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.fitting import fit, fit_many
from jaxmle.inference.bootstrap import Bootstrap
from jaxmle.inference.goodness import GoodnessOfFit
from jaxmle.inference.intervals import Estimate
from jaxmle.inference.ratio import RatioTest, likelihood_ratio_test
from jaxmle.inference.sandwich import Sandwich
from jaxmle.interop import from_numpyro
from jaxmle.model import Model
from jaxmle.result import Fit, Trace
from jaxmle.simulation import simulate
from jaxmle.status import Status
from jaxmle.structures import covariance, ordered, simplex
from jaxmle.study import Study

if TYPE_CHECKING:
    from jaxmle import plot

__all__ = [
    "Binned",
    "Bootstrap",
    "Censored",
    "Comparison",
    "DataError",
    "Estimate",
    "Family",
    "Fit",
    "FitError",
    "GoodnessOfFit",
    "Limit",
    "Model",
    "Obstacle",
    "RatioTest",
    "Rows",
    "Sandwich",
    "Status",
    "Study",
    "Trace",
    "compare",
    "covariance",
    "families",
    "fit",
    "fit_many",
    "from_numpyro",
    "interval",
    "likelihood_ratio_test",
    "mixture",
    "newton",
    "ordered",
    "plot",
    "positive",
    "real",
    "simplex",
    "simulate",
    "special",
    "zero_inflated",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # matplotlib is slow to import, so it waits until it is wanted
        return importlib.import_module("jaxmle.plot")
    raise AttributeError(f"module 'jaxmle' has no attribute {name!r}")
