"""A fit as a frozen distribution of `scipy.stats`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle import distribution, families
from jaxmle.model import Model

if TYPE_CHECKING:
    from jaxmle.result import Fit

# scipy's name and its arguments, from each family's parameters.
EQUIVALENTS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "beta": lambda a, b: ("beta", a, b),
    "beta_binomial": lambda a, b, trials: ("betabinom", np.int64(trials), a, b),
    "binomial": lambda p, trials: ("binom", np.int64(trials), p),
    "burr": lambda c, k, scale: ("burr12", c, k, 0, scale),
    "cauchy": lambda loc, scale: ("cauchy", loc, scale),
    "exponential": lambda rate: ("expon", 0, 1 / rate),
    "gamma": lambda shape, rate: ("gamma", shape, 0, 1 / rate),
    "geometric": lambda p: ("geom", p, -1),
    "gev": lambda loc, scale, shape: ("genextreme", -shape, loc, scale),
    "gompertz": lambda shape, rate: ("gompertz", rate / shape, 0, 1 / shape),
    "gpd": lambda scale, shape: ("genpareto", shape, 0, scale),
    "gumbel": lambda loc, scale: ("gumbel_r", loc, scale),
    "half_normal": lambda scale: ("halfnorm", 0, scale),
    "inverse_gamma": lambda shape, scale: ("invgamma", shape, 0, scale),
    "inverse_gaussian": lambda mean, shape: ("invgauss", mean / shape, 0, shape),
    "laplace": lambda loc, scale: ("laplace", loc, scale),
    "logistic": lambda loc, scale: ("logistic", loc, scale),
    "loglogistic": lambda shape, scale: ("fisk", shape, 0, scale),
    "lognormal": lambda mu, sigma: ("lognorm", sigma, 0, np.exp(mu)),
    "lomax": lambda scale, shape: ("lomax", shape, 0, scale),
    "negative_binomial": lambda mean, size: ("nbinom", size, size / (size + mean)),
    "normal": lambda loc, scale: ("norm", loc, scale),
    "pareto": lambda scale, shape: ("pareto", shape, 0, scale),
    "poisson": lambda rate: ("poisson", rate),
    "rayleigh": lambda scale: ("rayleigh", 0, scale),
    "skew_normal": lambda loc, scale, shape: ("skewnorm", shape, loc, scale),
    "student_t": lambda df, loc, scale: ("t", df, loc, scale),
    "uniform": lambda low, high: ("uniform", low, high - low),
    "von_mises": lambda loc, concentration: ("vonmises", concentration, loc),
    "weibull": lambda shape, scale: ("weibull_min", shape, 0, scale),
}


def frozen(fit: Fit, fixed: dict[str, Any]) -> Any:
    from scipy import stats

    if isinstance(fit.model, Model):
        raise TypeError("A Model has no cdf, so scipy has no equivalent. Subclass jm.Family.")
    if fit.model.holds_low_end and not fit.model.discrete:
        raise TypeError(
            "scipy has no distribution with both a mass at zero and a density. Use the fit's own "
            "pdf, cdf and quantile."
        )
    family, params = distribution.standing_for(fit, fixed)
    if families.BY_NAME.get(family.name) == family:
        with np.errstate(all="ignore"):
            name, *arguments = EQUIVALENTS[family.name](**params)
            found = getattr(stats, name)(*arguments)
            # scipy refuses some parameters that lie at a limit.
            if np.isfinite(np.hstack(arguments)).all() and not np.isnan(found.support()).any():
                return found
    return _wrapped(fit, fixed, stats.rv_discrete if family.discrete else stats.rv_continuous)


def _wrapped(fit: Fit, fixed: dict[str, Any], base: Any) -> Any:
    """Where scipy has none of its own: one that calls the fit."""

    def calling(name: str) -> Any:
        function = functools.partial(getattr(fit, name), **fixed)
        return lambda self, x: function(x)

    density = "pmf" if getattr(fit.model, "discrete", False) else "pdf"
    names = {density: "pdf", f"log{density}": "logpdf", "ppf": "quantile"}
    names |= {name: name for name in ("cdf", "sf", "logcdf", "logsf")}
    methods = {f"_{theirs}": calling(ours) for theirs, ours in names.items()}
    low, high = fit.quantile([0, 1], **fixed)
    return type("fitted", (base,), methods)(a=low, b=high, name=fit.model.name)()
