"""Pictures of fits. Each takes axes to draw on, returns the `Figure` and never shows it."""

from jaxmle.plot.checks import diagnostics
from jaxmle.plot.fitted import comparison, fit
from jaxmle.plot.paths import convergence
from jaxmle.plot.profiles import profile
from jaxmle.plot.studies import error, sampling
from jaxmle.plot.surface import likelihood

__all__ = [
    "comparison",
    "convergence",
    "diagnostics",
    "error",
    "fit",
    "likelihood",
    "profile",
    "sampling",
]
