"""The choice between the three ways to an interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxmle.engine.task import MOST_FOR_NEWTON
from jaxmle.errors import require_known
from jaxmle.families.family import Family
from jaxmle.inference import intervals, quantities
from jaxmle.inference.asking import settled
from jaxmle.inference.intervals import Estimate
from jaxmle.inference.quantities import Target

if TYPE_CHECKING:
    from jaxmle.result import Fit

Method = Literal["profile", "wald", "bootstrap"]
METHODS = ("profile", "wald", "bootstrap")


def estimate(
    fit: Fit, make: Callable[[Fit], Target], level: float, method: str, options: dict[str, Any]
) -> Estimate:
    intervals.check_level(level)
    require_known(method, METHODS, "method")
    if options and method != "bootstrap":
        raise TypeError(f'Got {", ".join(options)}, but only method="bootstrap" takes options.')
    fit = settled(fit, "An interval")
    target = make(fit)
    if method == "profile" and not fit._has_cov and target.estimate.shape[-1] > MOST_FOR_NEWTON:
        raise ValueError(
            f"Profiles of {target.estimate.shape[-1]:,} numbers each need many Hessians. Pass "
            'method="wald", or profile a few with derive, as in lambda p: p["beta"][:3].'
        )
    if method == "bootstrap":
        return intervals.estimated(target, *_by_bootstrap(fit, make, target, level, options))
    se, find = target.se(fit.cov), intervals.wald if method == "wald" else intervals.profile
    return intervals.estimated(target, se, find(fit, target, se, level))


def estimate_of(
    fit: Fit, what: str, x: Any, level: float, method: str, options: dict[str, Any]
) -> Estimate:
    """For a quantile or a tail. An option that names a fixed value replaces it."""
    if not isinstance(fit.model, Family):
        raise TypeError(f"A Model has no {what}. Write it as a function, and pass that to derive.")
    names = options.keys() & {*fit.model.params, *fit.model.given}
    fixed = {name: options.pop(name) for name in names}
    return estimate(
        fit, lambda fit: quantities.of_distribution(fit, what, x, fixed), level, method, options
    )


def _by_bootstrap(fit: Fit, make: Any, target: Target, level: float, options: Any) -> Any:
    se, low, high = found = np.full((3, *target.estimate.shape), np.nan)
    for index in map(tuple, np.argwhere(fit.converged)):
        one = fit
        for position in index:
            one = one[int(position)]
        error, ends = one.bootstrap(**options).ends(make, level, "bca")
        found[:, *index] = error, *ends
    return se, (low, high)
