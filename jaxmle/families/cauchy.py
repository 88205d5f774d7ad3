import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.rows import TIE, Rows
from jaxmle.families.family import Obstacle
from jaxmle.families.shared import SPIKE_ON_A_VALUE, LocationScale, anywhere, positive_median
from jaxmle.model import Params
from jaxmle.special import Pair, both_tails, log1p, log_ratio, magnitude
from jaxmle.status import Status

MODES_SEARCHED = 3
MOST_PAIRS = 2**24  # of a row and a place to look for a mode


def _is_two_halves(rows: Rows) -> Array:
    low, high = (rows.mean(rows.x == end(rows.x)) for end in (jnp.min, jnp.max))
    return (jnp.abs(low - 0.5) < TIE) & (jnp.abs(high - 0.5) < TIE)


class Cauchy(LocationScale):
    """Density 1 / (π scale (1 + z²)), where z = (x - loc) / scale."""

    name = "cauchy"
    scouted = True
    endings = (
        SPIKE_ON_A_VALUE,
        Obstacle(
            anywhere,
            "The data has two values of equal weight, which every location between them fits "
            "equally well, each with its own scale.",
            {"loc": np.inf, "scale": 0},
            Status.NOT_IDENTIFIED,
            needs=_is_two_halves,
        ),
    )

    def standard_log_prob(self, params: Params, z: Array) -> Array:
        return -log1p(z * z) - math.log(math.pi)

    def standard_log_tails(self, params: Params, z: Array) -> Pair:
        return both_tails(jnp.log(jnp.arctan2(1, magnitude(z)) / math.pi), z < 0)

    def standard_quantile(self, params: Params, q: Array) -> Array:
        outer = jnp.sign(q - 0.5) / jnp.tan(math.pi * jnp.minimum(q, 1 - q))
        return jnp.where(jnp.abs(q - 0.5) < 0.25, jnp.tan(math.pi * (q - 0.5)), outer)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return rng.standard_cauchy(shape)

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        return robust_starts(rows, known, jnp.ones(()))


def robust_starts(rows: Rows, known: Params, df: Array) -> list[Params]:
    """Starts for a density with power tails.

    With a free scale, the Cauchy likelihood has one maximum. With a known one, each cluster of
    values may have its own, so the highest few are sought.
    """
    if "scale" in known and "loc" not in known:
        return [{"loc": loc} for loc in _highest_modes(rows, known["scale"], df)]
    loc = known["loc"] if "loc" in known else rows.quantile(0.5)
    return [{"loc": loc, "scale": positive_median(rows.holding(jnp.abs(rows.x - loc)))}]


def _highest_modes(rows: Rows, scale: Array, df: Array) -> list[Array]:
    def climb(loc: Array) -> tuple[Array, Array]:
        for _ in range(3):  # each reweighted mean raises the likelihood
            pull = 1 / (df * scale * scale + (rows.x - loc) ** 2)
            loc += rows.mean(pull * (rows.x - loc)) / rows.mean(pull)
        return loc, -rows.mean(log_ratio(df + ((rows.x - loc) / scale) ** 2, 1.0))

    places = rows.x[:: math.ceil(len(rows.x) / max(MOST_PAIRS // len(rows.x), 64))]
    places, heights = lax.map(climb, places)
    modes = []
    for _ in range(MODES_SEARCHED):
        modes.append(places[jnp.argmax(heights)])
        heights = jnp.where(jnp.abs(places - modes[-1]) < jnp.min(scale) / 2, -jnp.inf, heights)
    return modes


cauchy = Cauchy()
