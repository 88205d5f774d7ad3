import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.families.family import MeanLogProb, Obstacle
from jaxmle.families.intervals import from_tails
from jaxmle.families.shared import Regular, anywhere
from jaxmle.model import Params
from jaxmle.special import (
    LOG_2PI,
    Pair,
    both_tails,
    log_bessel_i0e,
    log_falling_integral,
    magnitude,
)
from jaxmle.special.elementary import sine
from jaxmle.special.forward import forward, forward_in_turn
from jaxmle.status import Status

MOST_TURNS = 4
_NEARLY_PI = math.pi - 1e-11


def _is_balanced(rows: Rows) -> Array:
    return jnp.hypot(*_resultant(rows)) < 1e-14


class VonMises(Regular):
    """Angles in radians, with density proportional to exp(concentration cos(x - loc)).

    The cdf runs from loc - π to loc + π, and other angles are first turned into that range.
    """

    name = "von_mises"
    params = {"loc": real(), "concentration": positive()}
    period = 2 * math.pi
    endings = (
        Obstacle(
            anywhere,
            "The angles balance exactly, so the best concentration is 0 and every direction fits "
            "equally well.",
            {"loc": np.inf},
            Status.NOT_IDENTIFIED,
            needs=_is_balanced,
        ),
    )

    def log_prob(self, params: Params, x: Array) -> Array:
        return _log_prob(params["concentration"], _versine(x - params["loc"]))

    def log_tails(self, params: Params, x: Array) -> Pair:
        turn = _wrapped(x - params["loc"])
        rest = forward_in_turn(_log_integral, [magnitude(turn), params["concentration"]])
        return both_tails(self.log_prob(params, x) + rest, turn < 0)

    def log_between(self, params: Params, lower: Array, upper: Array | None) -> Array:
        return forward(self._log_arc, self.params, params, lower, upper)

    def _log_arc(self, params: Params, lower: Array, upper: Array) -> Array:
        """An arc that passes the point opposite loc is the sum of two tails."""
        centred = {**params, "loc": jnp.zeros(())}
        first = _wrapped(lower - params["loc"])
        last = first + (upper - lower)
        passes = last > math.pi
        turns = jnp.stack([first, jnp.where(passes, last - 2 * math.pi, last)])
        # On that point itself, a tail is empty and its log has no derivative.
        turns += lax.stop_gradient(jnp.clip(turns, -_NEARLY_PI, _NEARLY_PI) - turns)
        below, above = self.log_tails(centred, turns)
        direct = from_tails(self, params, lower, upper, below, above)
        return jnp.where(passes, jnp.logaddexp(above[0], below[1]), direct)

    def ends(self, params: Params) -> tuple[Any, Any]:
        return params["loc"] - math.pi, params["loc"] + math.pi

    def fold(self, params: Params, x: Array) -> Array:
        low, high = self.ends(params)
        turned = jnp.clip(params["loc"] + _wrapped(x - params["loc"]), low, high)
        return jnp.where(jnp.isinf(x) | ((low <= x) & (x <= high)), x, turned)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        return params["loc"] + rng.vonmises(0, params["concentration"], shape)

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        advice = "Angles must be in radians, within four turns of 0. For degrees, use np.radians."
        yield Rule(abs(x) > 2 * math.pi * MOST_TURNS, "implausible", advice)

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        centre = _direction(rows)
        rounding, spread = _about(rows, centre)

        def mean_log_prob(params: Params) -> Array:
            turn = params["loc"] - centre
            versine = spread * jnp.cos(turn) + _versine(turn) - rounding * jnp.sin(turn)
            return _log_prob(params["concentration"], versine)

        return mean_log_prob

    def estimate(self, rows: Rows, known: Params) -> Params:
        weighted = rows.reweighted(known.get("concentration", jnp.ones(())))
        loc = known.get("loc", _wrapped(_direction(weighted)))
        spread = _about(rows, _wrapped(loc) if "loc" in known else _direction(rows))[1]
        length = jnp.maximum(1 - spread, 0)  # of the mean of the unit vectors
        return {"loc": loc, "concentration": length * (2 - length**2) / (spread * (1 + length))}

    def units(self, params: Params) -> Params:
        return {"loc": (1 + params["concentration"]) ** -0.5}

    def canonical(self, params: Params) -> Params:
        loc = _wrapped(params["loc"])
        return {**params, "loc": jnp.where(loc == math.pi, -loc, loc)}


def _log_prob(concentration: Array, versine: Array) -> Array:
    return -concentration * versine - log_bessel_i0e(concentration) - LOG_2PI


def _log_integral(values: list[Array]) -> Array:
    """The tail beyond a turn of this size from loc, over the density there."""
    size, concentration = values
    return log_falling_integral(
        lambda u: -2 * concentration * jnp.sin(size + u / 2) * jnp.sin(u / 2), math.pi - size
    )


def _versine(angle: Array) -> Array:
    """1 - cos(angle)."""
    return 2 * jnp.sin(angle / 2) ** 2


def _wrapped(angle: Array) -> Array:
    """The same angle in [-π, π]. One that rounding left just outside stays at its end."""
    turned = angle - 2 * math.pi * jnp.round(angle / (2 * math.pi + 1e-14))
    return turned + lax.stop_gradient(jnp.clip(turned, -math.pi, math.pi) - turned)


def _direction(rows: Rows) -> Array:
    """The mean direction: exact for constant data."""
    return rows.x[0] + jnp.arctan2(*_resultant(rows))


def _resultant(rows: Rows) -> Pair:
    """The mean sine and cosine of the turns from the first angle."""
    across, spread = _about(rows, rows.x[0])
    return across, 1 - spread


def _about(rows: Rows, centre: Array) -> Pair:
    """The mean sine and versine of the turns from `centre`."""
    turns = rows.x - centre
    return rows.mean(sine(turns)), 2 * rows.mean(sine(turns / 2) ** 2)


von_mises = VonMises()
