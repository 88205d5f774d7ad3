import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import positive, real, spacing
from jaxmle.data.rows import Rows
from jaxmle.families.family import Limit, Obstacle
from jaxmle.families.gpd import BELOW_MINUS_ONE, expanded, is_near_minus_one, reduced
from jaxmle.families.gumbel import gumbel
from jaxmle.families.shared import SPIKE_ON_A_VALUE, LocationScale, known_or, standardised
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails


class ReversedExponential(LocationScale):
    """The GEV at shape -1: an exponential tail that runs down from loc + scale."""

    name = "reversed exponential"
    closed_form = True
    abrupt = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.where(x <= self.ends(params)[1], super().log_prob(params, x), -jnp.inf)

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return z - 1

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return both_tails(z - 1, is_lower=True)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return -jnp.inf, params["loc"] + params["scale"]

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return 1 + jnp.log(q)

    def estimate(self, rows: Rows, known: Params) -> Params:
        scale = known.get("scale", rows.mean(jnp.max(rows.x) - rows.x))
        loc = known.get("loc", jnp.max(rows.x - scale))
        scale = jnp.maximum(jnp.max(rows.x - loc), rows.mean(loc - rows.x))
        # Rounding must not leave the largest value outside.
        return {"loc": loc + spacing(loc), "scale": scale + spacing(scale)}


def _is_on_smallest_value(params: Params, rows: Rows) -> Array:
    margin = jnp.min(1 + params["shape"] * standardised(params, rows.x))
    ties = rows.mean(rows.x == jnp.min(rows.x))
    # Past a shape of 1 / ties - 1, a spike gains more on the smallest values than the rest lose.
    # The way there is a narrow valley, so it is enough to be half way and deep in it.
    return jnp.all(params["shape"] > (1 / ties - 1) / 2) & (jnp.abs(margin) < 1e-4)


class GeneralisedExtremeValue(LocationScale):
    """Cdf exp(-(1 + shape z)^(-1 / shape)), where z = (x - loc) / scale."""

    name = "gev"
    scouted = True
    params = {"loc": real(), "scale": positive(), "shape": real()}
    special_cases = ("gumbel",)
    endings = (
        Limit(
            ReversedExponential(),
            {"shape": -1},
            {"loc": "loc", "scale": "scale"},
            near=is_near_minus_one,
            last_resort=True,
        ),
        BELOW_MINUS_ONE,
        Obstacle(
            _is_on_smallest_value,
            "The likelihood keeps climbing as the density forms a spike on the smallest value, and "
            "no other maximum was found. There are too many ties or too few values: use unrounded "
            "data, bound the shape from above, or fit a Gumbel.",
        ),
        SPIKE_ON_A_VALUE,
    )

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        y = reduced(params["shape"], z)
        return -(1 + params["shape"]) * y - jnp.exp(-y)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return gumbel.standard_log_tails(params, reduced(params["shape"], z))

    def ends(self, params: Params) -> tuple[Any, Any]:
        shape = params["shape"]
        end = params["loc"] - params["scale"] / shape
        return jnp.where(shape > 0, end, -jnp.inf), jnp.where(shape < 0, end, jnp.inf)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return expanded(params["shape"], gumbel.standard_quantile(params, q))

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        shares = jnp.array([0.2, math.exp(-1), 0.8])
        low, loc, high = jax.vmap(rows.quantile)(shares)
        width = jnp.where(high > low, high - low, jnp.ptp(rows.x))
        gaps = rows.x - known.get("loc", loc)
        found = []
        for guess in [0.0] if "shape" in known else [-0.4, 0.7]:
            shape = known_or(known, "shape", rows, guess)
            scale = width / jnp.ptp(self.standard_quantile({"shape": shape}, shares))
            # Every value must lie well inside the support, and not far down the short tail.
            scale = jnp.maximum(scale, jnp.max(gaps / _reach(known.get("shape", shape), gaps)))
            start: Params = {"loc": loc, "scale": scale, "shape": shape}
            if "scale" in known:
                start = _with_known_scale(rows, known, start)
            found.append(start)
        return found

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"], "shape": jnp.maximum(params["shape"], 0.5)}


def _reach(shape: Array, side: Array) -> Array:
    """How far z may lie on the given side at a start."""
    upper = jnp.where(shape < 0, -0.9 / shape, jnp.inf)
    return jnp.where(side > 0, upper, expanded(shape, -3 / (1 + jnp.abs(shape))))


def _with_known_scale(rows: Rows, known: Params, start: Params) -> Params:
    """Shape 0 allows every value. Any other needs the location moved."""
    shape = known.get("shape", jnp.zeros(()))
    highest, lowest = (rows.x - known["scale"] * _reach(shape, jnp.array(way)) for way in (-1, 1))
    loc = jnp.maximum(jnp.minimum(start["loc"], jnp.min(highest)), jnp.max(lowest))
    farthest = jnp.max(jnp.abs(rows.x - known.get("loc", loc)) / known["scale"])
    return {"loc": loc, "shape": start["shape"] / 4 / (1 + farthest)}


gev = GeneralisedExtremeValue()
