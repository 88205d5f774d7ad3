import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.cauchy import robust_starts
from jaxmle.families.family import Limit
from jaxmle.families.normal import normal
from jaxmle.families.shared import SPIKE_ON_A_VALUE, LocationScale, known_or
from jaxmle.model import Params
from jaxmle.special import (
    LOG_2PI,
    Pair,
    beta_tails,
    both_tails,
    log1p,
    log_gamma_ratio,
    log_ratio,
    magnitude,
    reciprocal,
)


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    name = "student_t"
    scouted = True
    params = {"df": positive(), "loc": real(), "scale": positive()}
    special_cases = ("cauchy",)
    endings = (Limit(normal, {"df": np.inf}, {"loc": "loc", "scale": "scale"}), SPIKE_ON_A_VALUE)

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        df = params["df"]
        fall = (df + 1) * log1p(z * z * reciprocal(df))
        return log_gamma_ratio(df / 2, 0.5) - (LOG_2PI + fall) / 2

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        df, size = params["df"], magnitude(z)
        # The beta function's argument has no derivative at 0, and overflows far out.
        central = size < 1e-4 * jnp.minimum(df, 1) ** 0.5
        near, far = jnp.where(central, size, 0.0), jnp.where(central, 1.0, size)
        peak = jnp.exp(self.standard_log_prob(params, jnp.zeros(())))
        middle = jnp.log1p(-2 * peak * near * (1 - (1 + 1 / df) * near * near / 6))
        square = jnp.minimum(far, 1e50) ** 2
        tails = beta_tails(df / 2, 0.5, df / (df + square), square / (df + square))[0]
        tails -= df * log_ratio(jnp.maximum(far, 1e50), 1e50)
        return both_tails(jnp.where(central, middle, tails) - math.log(2), z < 0)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.standard_t(params["df"], shape)

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        heavy = robust_starts(rows, known, known_or(known, "df", rows, 1.0))
        light = {**normal.estimate(rows, known), "df": jnp.array(10.0)}
        return [*({**start, "df": jnp.array(1.5)} for start in heavy), light]


student_t = StudentT()
