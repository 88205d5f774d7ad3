"""Pictures of fits. Each takes axes to draw on, returns the `Figure` and never shows it."""

from jaxmle.plot.fitted import fit
from jaxmle.plot.paths import convergence
from jaxmle.plot.surface import likelihood

__all__ = ["convergence", "fit", "likelihood"]
