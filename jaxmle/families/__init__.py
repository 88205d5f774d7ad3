"""The built-in families. To add one, write its file and import it here."""

from jaxmle.errors import require_known
from jaxmle.families.binomial import binomial as binomial
from jaxmle.families.exponential import exponential as exponential
from jaxmle.families.family import Family as Family
from jaxmle.families.gamma import gamma as gamma
from jaxmle.families.laplace import laplace as laplace
from jaxmle.families.normal import normal as normal
from jaxmle.families.poisson import poisson as poisson
from jaxmle.families.uniform import uniform as uniform
from jaxmle.families.weibull import weibull as weibull

BY_NAME = {family.name: family for family in list(vars().values()) if isinstance(family, Family)}


def get(name: str) -> Family:
    """The family of this name."""
    require_known(name, BY_NAME, "family")
    return BY_NAME[name]
