"""The built-in families. To add one, write its file and import it here."""

from jaxmle.errors import require_known
from jaxmle.families.beta import beta as beta
from jaxmle.families.beta_binomial import beta_binomial as beta_binomial
from jaxmle.families.binomial import binomial as binomial
from jaxmle.families.burr import burr as burr
from jaxmle.families.cauchy import cauchy as cauchy
from jaxmle.families.exponential import exponential as exponential
from jaxmle.families.family import Family as Family
from jaxmle.families.gamma import gamma as gamma
from jaxmle.families.geometric import geometric as geometric
from jaxmle.families.gev import gev as gev
from jaxmle.families.gompertz import gompertz as gompertz
from jaxmle.families.gpd import gpd as gpd
from jaxmle.families.gumbel import gumbel as gumbel
from jaxmle.families.half_normal import half_normal as half_normal
from jaxmle.families.inverse_gamma import inverse_gamma as inverse_gamma
from jaxmle.families.inverse_gaussian import inverse_gaussian as inverse_gaussian
from jaxmle.families.laplace import laplace as laplace
from jaxmle.families.logistic import logistic as logistic
from jaxmle.families.loglogistic import loglogistic as loglogistic
from jaxmle.families.lognormal import lognormal as lognormal
from jaxmle.families.lomax import lomax as lomax
from jaxmle.families.negative_binomial import negative_binomial as negative_binomial
from jaxmle.families.normal import normal as normal
from jaxmle.families.pareto import pareto as pareto
from jaxmle.families.poisson import poisson as poisson
from jaxmle.families.rayleigh import rayleigh as rayleigh
from jaxmle.families.skew_normal import skew_normal as skew_normal
from jaxmle.families.student_t import student_t as student_t
from jaxmle.families.uniform import uniform as uniform
from jaxmle.families.von_mises import von_mises as von_mises
from jaxmle.families.weibull import weibull as weibull

BY_NAME = {family.name: family for family in list(vars().values()) if isinstance(family, Family)}


def get(name: str) -> Family:
    """The family of this name."""
    require_known(name, BY_NAME, "family")
    return BY_NAME[name]
