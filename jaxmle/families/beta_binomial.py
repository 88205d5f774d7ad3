from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.constraints import interval, positive
from jaxmle.data.rows import Rows
from jaxmle.families.binomial import binomial
from jaxmle.families.family import Limit, Obstacle
from jaxmle.families.shared import Successes, known_or
from jaxmle.model import Params
from jaxmle.special import Pair, beta_deviance, both_tails, log_binomial, log_gamma_peak_rise
from jaxmle.special.forward import forward_in_turn
from jaxmle.status import Status

MOST_SUMMED_TRIALS = 1_000_000
_BLOCK = 32
_NONE = -1e300  # the log of no mass, with finite derivatives


class AllOrNothing(Successes):
    """The beta-binomial as a and b fall to 0: with probability `p`, every trial succeeds."""

    name = "all-or-nothing distribution"
    params = {"p": interval(0, 1)}
    closed_form = True

    def log_prob(self, params: Params, x: Array) -> Array:
        return jnp.log((x == params["trials"]) * params["p"] + (x == 0) * (1 - params["p"]))

    def log_tails(self, params: Params, x: Array) -> Pair:
        return both_tails(jnp.log(params["p"]) + jnp.zeros_like(x), is_lower=False)

    def estimate(self, rows: Rows, known: Params) -> Params:
        return {"p": rows.mean(rows.x > 0) / rows.mean(known["trials"] > 0)}


class BetaBinomial(Successes):
    """Successes in `trials` tries, whose probability is drawn once from a beta(a, b)."""

    name = "beta_binomial"
    params = {"a": positive(), "b": positive()}
    endings = (
        Obstacle(
            lambda params, rows: jnp.all(params["trials"] <= 1),
            "Single trials determine only a / (a + b). Fit a binomial, or fix a or b.",
            {"a": 0, "b": 0},
            Status.NOT_IDENTIFIED,
        ),
        Limit(binomial, {"a": np.inf, "b": np.inf}, {"trials": "trials"}),
        Limit(AllOrNothing(), {"a": 0, "b": 0}, {"trials": "trials"}),
    )

    def log_prob(self, params: Params, x: Array) -> Array:
        # Bayes's rule at the posterior mean p: binomial mass times prior over posterior density.
        a, b, trials = params["a"], params["b"], params["trials"]
        failures, total = trials - x, a + b + trials
        p, q = (a + x) / total, (b + failures) / total
        rises = log_gamma_peak_rise(a, x) + log_gamma_peak_rise(b, failures)
        prior = beta_deviance(a, b, p, q, (a * failures - b * x) / total)
        return log_binomial(x, failures, p, q) - prior - rises + log_gamma_peak_rise(a + b, trials)

    def log_tails(self, params: Params, x: Array) -> Pair:
        lower, upper = forward_in_turn(_summed, [params["a"], params["b"]], params["trials"], x)
        return both_tails(jnp.minimum(lower, upper), lower <= upper)

    def check_tails(self, params: Mapping[str, Any]) -> None:
        if np.any(params["trials"] > MOST_SUMMED_TRIALS):
            raise ValueError(
                f"The beta-binomial cdf is a sum, offered for up to {MOST_SUMMED_TRIALS:,} trials. "
                "Beyond that, use the beta distribution of successes / trials."
            )

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        p = rng.beta(params["a"], params["b"], shape)
        return binomial.sample({**params, "p": p}, rng, shape)

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        trials, p = known["trials"], binomial.estimate(rows, known)["p"]
        p = jnp.clip(p, 1e-14, 1 - 1e-14)
        if "a" in known or "b" in known:
            a = known_or(known, "a", rows, known.get("b", 1.0) * p / (1 - p))
            return [{"a": a, "b": a * (1 - p) / p}]
        excess = rows.mean((rows.x - trials * p) ** 2 / (p * (1 - p)) - trials)
        correlation = excess / rows.mean(trials * (trials - 1))
        size = 1 / jnp.fmax(jnp.minimum(correlation, 0.9), 1e-3 / jnp.max(trials + 1)) - 1
        # With unequal trials, the few large rows and the many small ones may each have a maximum.
        sizes = [size, jnp.array(3.0)] if trials.ndim else [size]
        return [{"a": p * size, "b": (1 - p) * size} for size in sizes]


def _summed(shapes: list[Array], trials: Array, x: Array) -> Array:
    """The log masses up to x and beyond it, summed a block of counts at a time."""
    a, b = shapes
    shape = jnp.broadcast_shapes(*map(jnp.shape, (a, b, trials, x)))

    def terms(k: Array) -> Array:
        mass = beta_binomial.log_prob({"a": a, "b": b, "trials": trials}, jnp.minimum(k, trials))
        sides = k <= x, (k > x) & (k <= trials)
        return jnp.stack([jnp.broadcast_to(jnp.where(side, mass, _NONE), shape) for side in sides])

    def add(index: Array, sums: Array) -> Array:
        block = jax.vmap(terms)(index * _BLOCK + jnp.arange(float(_BLOCK)))
        return jax.nn.logsumexp(jnp.concatenate([sums[None], block]), axis=0)

    blocks = jnp.nan_to_num(jnp.nanmax(trials)).astype(int) // _BLOCK + 1
    return lax.fori_loop(0, blocks, add, jnp.full((2, *shape), _NONE))


beta_binomial = BetaBinomial()
