from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.constraints import positive
from jaxmle.data.rows import Rows
from jaxmle.families.binomial import binomial
from jaxmle.families.family import Limit, Obstacle
from jaxmle.families.shared import (
    Successes,
    known_or,
)
from jaxmle.model import Params
from jaxmle.special import (
    Pair,
    beta_deviance,
    both_tails,
    log_binomial,
    log_gamma_peak_rise,
)
from jaxmle.status import Status

MOST_SUMMED_TRIALS = 1_000_000
_BLOCK = 32


def _is_all_or_nothing(params: Params, rows: Rows) -> Array:
    none, every = rows.x == 0, rows.x == params["trials"]
    return jnp.all(none | every) & ~jnp.all(none) & ~jnp.all(every)


class BetaBinomial(Successes):
    """Successes in `trials` tries, whose probability is drawn once from a beta(a, b)."""

    name = "beta_binomial"
    params = {"a": positive(), "b": positive()}
    endings = (
        Limit(binomial, {"a": np.inf, "b": np.inf}, {"trials": "trials"}),
        Obstacle(
            lambda params, rows: jnp.all(params["trials"] <= 1),
            "Single trials determine only a / (a + b). Fit a binomial, or fix a or b.",
            {"a": 0, "b": 0},
            Status.NOT_IDENTIFIED,
        ),
        Obstacle(
            _is_all_or_nothing,
            "Every row is all successes or all failures, so the likelihood keeps climbing as a and "
            "b fall to 0. Fit a binomial with one trial for each row.",
            {"a": 0, "b": 0},
        ),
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
        """Sums of the masses, a block of counts at a time."""
        x = x + 0 * (params["a"] + params["b"] + params["trials"])
        block = jnp.arange(float(_BLOCK)).reshape(-1, *[1] * x.ndim)

        def add(index: Array, sums: Array) -> Array:
            k = index * _BLOCK + block
            mass = self.log_prob(params, jnp.minimum(k, params["trials"]))
            sides = jnp.stack([k <= x, (k > x) & (k <= params["trials"])], axis=1)
            terms = jnp.where(sides, mass[:, None], -1e300)
            return jax.nn.logsumexp(jnp.concatenate([sums[None], terms]), axis=0)

        blocks = jnp.nan_to_num(jnp.nanmax(params["trials"])).astype(int) // _BLOCK + 1
        lower, upper = lax.fori_loop(0, blocks, add, jnp.full((2, *x.shape), -1e300))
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


beta_binomial = BetaBinomial()
