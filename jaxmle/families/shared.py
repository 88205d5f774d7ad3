"""Facts that several families have in common."""

import abc
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle.constraints import positive, real
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule, counts
from jaxmle.families.family import Family, MeanLogProb, Obstacle, Region
from jaxmle.families.standard import standard_mean
from jaxmle.model import Params
from jaxmle.special import Pair, log_ratio
from jaxmle.special.branching import in_any_dataset


class Regular(Family):
    regular = True


class NonNegative(Regular):
    support = (0, np.inf)


class Positive(NonNegative):
    open_support = True


class Counts(NonNegative):
    discrete = True


class Successes(Counts):
    """Counts out of a given number of `trials`."""

    given = ("trials",)

    def support_given(self, fixed: Params) -> tuple[Any, Any]:
        return 0, fixed["trials"]

    def given_rules(self, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        if "trials" in fixed:
            yield Rule(fixed["trials"] < 0, "negative", "Counts cannot be negative.", "trials")
            yield from counts(fixed["trials"], "trials")

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        yield from super().rules(x, fixed)
        yield Rule(x > fixed["trials"], "excessive", "There cannot be more successes than trials.")


class LocationScale(Regular):
    """A family stated for z = (x - loc) / scale."""

    params = {"loc": real(), "scale": positive()}

    @abc.abstractmethod
    def standard_log_prob(self, params: Params, z: Array) -> Array: ...

    @abc.abstractmethod
    def standard_log_tails(self, params: Params, z: Array) -> Pair: ...

    def standard_quantile(self, params: Params, q: Array) -> Array:
        return super().quantile({**params, "loc": jnp.zeros(()), "scale": jnp.ones(())}, q)

    def standard_sample(self, params: Mapping[str, Any], rng: Any, shape: Any) -> Any:
        return None

    def log_prob(self, params: Params, x: Array) -> Array:
        return self.standard_log_prob(params, standardised(params, x)) - jnp.log(params["scale"])

    def log_tails(self, params: Params, x: Array) -> Pair:
        return self.standard_log_tails(params, standardised(params, x))

    def quantile(self, params: Params, q: Array) -> Array:
        return params["loc"] + params["scale"] * self.standard_quantile(params, q)

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        z = self.standard_sample(params, rng, shape)
        return None if z is None else params["loc"] + params["scale"] * z

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        if self.closed_form:  # its one look is cheap, and its `log_prob` may end the support
            return self.row_by_row(rows)

        def mean_log_prob(params: Params) -> Array:
            shapes, scale = shapes_of(self, params, "loc", "scale"), params["scale"]
            mean = standard_mean(self.standard_log_prob, shapes, rows, params["loc"], scale)
            return mean - jnp.log(scale)

        return mean_log_prob

    def units(self, params: Params) -> Params:
        return {"loc": params["scale"]}


def shapes_of(family: Family, params: Params, *others: str) -> Params:
    return {name: params[name] for name in family.params if name not in others}


def standardised(params: Params, x: Array) -> Array:
    return (x - params["loc"]) / params["scale"]


class PowerScale(Positive):
    """A family stated for z = power · log(x / scale), where `power` names a parameter."""

    power = "shape"

    @abc.abstractmethod
    def standard_log_prob(self, params: Params, z: Array) -> Array: ...

    @abc.abstractmethod
    def standard_log_tails(self, params: Params, z: Array) -> Pair: ...

    @abc.abstractmethod
    def standard_quantile(self, params: Params, q: Array) -> Array: ...

    def log_prob(self, params: Params, x: Array) -> Array:
        z = params[self.power] * log_ratio(x, params["scale"])
        return self.standard_log_prob(params, z) + log_ratio(params[self.power], x)

    def log_tails(self, params: Params, x: Array) -> Pair:
        return self.standard_log_tails(params, params[self.power] * log_ratio(x, params["scale"]))

    def quantile(self, params: Params, q: Array) -> Array:
        return params["scale"] * jnp.exp(self.standard_quantile(params, q) / params[self.power])

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        top, logs = rows.logs()
        mean_log = logs.mean(logs.x)

        def mean_log_prob(params: Params) -> Array:
            power, shapes = params[self.power], shapes_of(self, params, self.power, "scale")
            loc = -log_ratio(top, params["scale"])
            mean = standard_mean(self.standard_log_prob, shapes, logs, loc, 1 / power)
            return mean + (log_ratio(power, top) - mean_log)

        return mean_log_prob

    def units(self, params: Params) -> Params:
        return {"scale": params["scale"] / jnp.maximum(params[self.power], 1.0)}


def known_or(known: Params, name: str, rows: Rows, otherwise: ArrayLike) -> Array:
    """One value for a start: the mean of a known parameter, or else a guess."""
    return rows.mean(known.get(name, otherwise))


def positive_median(rows: Rows) -> Array:
    """The median of the values above 0; 0 if there are none."""
    median = rows.reweighted(jnp.where(rows.x > 0, 1.0, 0.0)).quantile(0.5)
    return jnp.where(jnp.max(rows.x) > 0, median, 0.0)


def anywhere(params: Params, rows: Rows) -> Array:
    """The region of an obstacle that the data alone decide."""
    return jnp.array(True)


def spike(centre: Region, what: str) -> Obstacle:
    """The density has narrowed onto one value, with all others far out in its power tail."""

    def region(params: Params, rows: Rows) -> Array:
        far = 1e5 * params["scale"]

        def is_spike() -> Array:
            gaps = jnp.abs(rows.x - centre(params, rows))
            return jnp.any(gaps == 0) & jnp.all((gaps == 0) | (gaps > far))

        # The range rules most spikes out, at a fraction of the cost of finding the centre.
        width = jnp.ptp(rows.x)
        is_possible = (width == 0) | (width > jnp.min(far))
        return lax.cond(in_any_dataset(is_possible), is_spike, lambda: jnp.array(False))

    reason = (
        f"The likelihood keeps climbing as the density narrows to a spike on {what}, and no other "
        "maximum was found. There are too many ties or too few values: use unrounded data, bound "
        "the scale from below, or choose a family with lighter tails."
    )
    return Obstacle(region, reason, {"scale": 0})


def _nearest_value(params: Params, rows: Rows) -> Array:
    distances = jnp.abs(standardised(params, rows.x))
    nearest = jnp.argmin(distances)
    return jnp.where(distances[nearest] < 1, rows.x[nearest], jnp.nan)


SPIKE_ON_A_VALUE = spike(_nearest_value, "one value")
SPIKE_ON_ZERO = spike(lambda params, rows: jnp.zeros(()), "the zeros")
