"""Bridges to NumPyro, scipy and data frames. None of them is imported until it is used."""

from collections.abc import Callable
from typing import Any

from jaxmle.model import Model


def from_numpyro(program: Callable[..., Any]) -> Model:
    """A model of a NumPyro program, or of a distribution class such as `dist.Gamma`.

    A program's data is a mapping of its keyword arguments, or a data frame. Its `param` sites and
    unobserved `sample` sites are the parameters, and the objective is the likelihood of the
    observed sites and factors, with no prior and no Jacobian.
    """
    try:
        from jaxmle.interop import distributions, programs
    except ModuleNotFoundError as error:
        raise ImportError("from_numpyro needs NumPyro: pip install 'jaxmle[numpyro]'") from error
    if is_numpyro_distribution(program):
        return distributions.DistributionModel(program)
    if not callable(program):
        raise TypeError(f"from_numpyro needs a function, not {type(program).__name__}.")
    return programs.Program(program)


def is_numpyro_distribution(thing: Any) -> bool:
    """Some, such as `Bernoulli`, are functions that pick a class."""
    kinds = getattr(thing, "__mro__", [thing])
    return any(
        (getattr(kind, "__module__", None) or "").startswith("numpyro.distributions")
        for kind in kinds
    )
