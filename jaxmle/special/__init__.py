"""Pieces of log densities and tails that keep their digits, and two derivatives, at extremes."""

from jaxmle.special.asymptotic import log_bessel_i0e, log_ndtr
from jaxmle.special.elementary import (
    LOG_2PI,
    Pair,
    both_tails,
    deviance,
    excess_deviance,
    expm1_over,
    hazard_tails,
    log1p,
    log1p_over,
    log_complement,
    log_ratio,
    magnitude,
    polynomial,
    softplus,
)
from jaxmle.special.gamma import (
    beta_deviance,
    log_beta_kernel,
    log_binomial,
    log_gamma_peak,
    log_gamma_peak_rise,
    log_gamma_ratio,
    log_poisson,
)
from jaxmle.special.incomplete import beta_tails, gamma_tails, log_falling_integral

__all__ = [
    "LOG_2PI",
    "Pair",
    "beta_deviance",
    "beta_tails",
    "both_tails",
    "deviance",
    "excess_deviance",
    "expm1_over",
    "gamma_tails",
    "hazard_tails",
    "log1p",
    "log1p_over",
    "log_bessel_i0e",
    "log_beta_kernel",
    "log_binomial",
    "log_complement",
    "log_falling_integral",
    "log_gamma_peak",
    "log_gamma_peak_rise",
    "log_gamma_ratio",
    "log_ndtr",
    "log_poisson",
    "log_ratio",
    "magnitude",
    "polynomial",
    "softplus",
]
