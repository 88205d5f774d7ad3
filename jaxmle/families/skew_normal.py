import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.families.family import Limit
from jaxmle.families.half_normal import half_normal
from jaxmle.families.normal import normal
from jaxmle.families.shared import LocationScale, known_or, standardised
from jaxmle.model import Params
from jaxmle.special import (
    Pair,
    both_tails,
    log_complement,
    log_falling_integral,
    log_ndtr,
    magnitude,
)


class ShiftedHalfNormal(LocationScale):
    """The skew normal at an infinite shape: a half-normal on one `side` of loc."""

    name = "half-normal"
    closed_form = True

    def __init__(self, side: int) -> None:
        self.side = side

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return jnp.where(self.side * z >= 0, half_normal.log_prob(_STANDARD, z), -jnp.inf)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        lower, upper = half_normal.log_tails(_STANDARD, self.side * z)
        return (lower, upper) if self.side > 0 else (upper, lower)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return (params["loc"], jnp.inf) if self.side > 0 else (-jnp.inf, params["loc"])

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        return {"loc": (-jnp.inf, x) if self.side > 0 else (x, jnp.inf)}

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return half_normal.quantile(_STANDARD, q) if self.side > 0 else ndtri(q / 2)

    def estimate(self, rows: Rows, known: Params) -> Params:
        loc = known.get("loc", self.side * jnp.min(self.side * rows.x))
        return {"loc": loc, "scale": rows.deviation(loc)}


_STANDARD: Any = {"scale": 1.0}


def _half_normal_limit(side: int) -> Limit:
    def near(params: Params, rows: Rows) -> Array:
        """The cliff at loc is far narrower than the gaps between values, and none lies below."""
        outermost = jnp.min(side * standardised(params, rows.x))
        return (side * params["shape"] > 100 * rows.size) & (outermost > 0)

    keeps = {"loc": "loc", "scale": "scale"}
    return Limit(ShiftedHalfNormal(side), {"shape": side * np.inf}, keeps, near=near)


class SkewNormal(LocationScale):
    """Density 2 φ(z) Φ(shape z) / scale, where z = (x - loc) / scale."""

    name = "skew_normal"
    params = {"loc": real(), "scale": positive(), "shape": real()}
    special_cases = ("normal",)
    endings = (_half_normal_limit(1), _half_normal_limit(-1))

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return math.log(2) + normal.standard_log_prob(params, z) + log_ndtr(params["shape"] * z)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        # Mirrored to a positive shape, both tails follow from the short one at -|z|.
        mirrored = params["shape"] < 0
        z = jnp.where(mirrored, -z, z)
        size = magnitude(z)
        short = _short_tail(magnitude(params["shape"]), size)[0]
        beyond = math.log(2) + log_ndtr(-size)
        lower = jnp.log(jnp.exp(jnp.where(z < 0, 0.0, short)) + lax.erf(size / math.sqrt(2)))
        upper = beyond + log_complement(short - beyond)
        tail = jnp.where(z < 0, short, jnp.where(z < 0.5, lower, upper))
        return both_tails(tail, (z < 0.5) != mirrored)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        folded, plain = np.abs(rng.standard_normal(shape)), rng.standard_normal(shape)
        return (params["shape"] * folded + plain) / np.hypot(1, params["shape"])

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        # Shape 0 is always a stationary point, so it is searched from both sides.
        mean = rows.average()
        spread = rows.deviation(mean)
        side = jnp.where(rows.mean(((rows.x - mean) / spread) ** 3) < 0, -1.0, 1.0)
        found = []
        for guess in [1.0] if "shape" in known else [1.5, 8.0, -3.0]:
            shape = known_or(known, "shape", rows, side * guess)
            offset = math.sqrt(2 / math.pi) * shape / jnp.hypot(1, shape)
            scale = known_or(known, "scale", rows, spread / jnp.sqrt(1 - offset**2))
            loc = known.get("loc", mean - scale * offset)
            found.append({"loc": loc, "scale": rows.deviation(loc), "shape": shape})
        return found

    def starts_in_limits(self, rows: Rows, known: Params) -> Sequence[Params]:
        found = []
        for side in () if "shape" in known else (1, -1):
            half, shape = ShiftedHalfNormal(side).estimate(rows, known), side * 1e5 * rows.size
            found.append({**half, "loc": half["loc"] - 4 * half["scale"] / shape, "shape": shape})
        return found

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"], "shape": jnp.hypot(1, params["shape"])}


@jax.custom_jvp
def _short_tail(shape: Array, size: Array) -> Pair:
    """For a positive shape: the log cdf at -size, and the log of the density over the cdf."""
    height = skew_normal.standard_log_prob({"shape": shape}, -size)

    def fall(u: Array) -> Array:
        return jnp.minimum(skew_normal.standard_log_prob({"shape": shape}, -size - u) - height, 1.0)

    rest = log_falling_integral(fall)
    return height + rest, -rest


@_short_tail.defjvp
def _(primals: Any, tangents: Any) -> tuple[Pair, Pair]:
    # Both derivatives of the cdf are elementary, so the integral is needed only for its value.
    (shape, size), (by_shape, by_size) = primals, tangents
    tail, log_hazard = _short_tail(shape, size)
    normal_hazard = jax.jvp(log_ndtr, [-shape * size], [jnp.ones_like(tail)])[1]
    of_tail = -jnp.exp(log_hazard) * (by_size + normal_hazard / (1 + shape**2) * by_shape)
    of_height = -size * by_size - normal_hazard * (shape * by_size + size * by_shape)
    return (tail, log_hazard), (of_tail, of_height - of_tail)


skew_normal = SkewNormal()
