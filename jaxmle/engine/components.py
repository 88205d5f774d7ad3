"""What only a mixture needs: many starts, and an order for its components."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.rows import Rows
from jaxmle.engine.evidence import Evidence
from jaxmle.engine.layout import Layout
from jaxmle.engine.search import Solution
from jaxmle.engine.starts import completed
from jaxmle.engine.task import Task
from jaxmle.families.everywhere import beside_limits
from jaxmle.families.mixing import LOCATIONS, Mixture
from jaxmle.model import Params

EM_STEPS = 10


def seeds(mixture: Mixture, evidence: Evidence) -> Array:
    """A row of parameters for each search, the same on every run.

    Each component is given a soft window of the data, and a few steps of EM share it out.
    """
    rows, rng = evidence.rows, np.random.default_rng(0)
    count, k = mixture.searches, mixture.k
    centres = rng.random((count, k))
    widths = np.exp(rng.uniform(np.log(0.02), np.log(0.6), (count, k)))
    centres[0], widths[::3] = (np.arange(k) + 0.5) / k, 0.2 / k
    by_value = np.arange(count) % 4 == 3  # which finds a small cluster far from the rest
    jitter = rng.standard_normal((count, len(mixture.family.params), k))

    order = jnp.argsort(rows.x)
    weights = jnp.asarray(rows.weights)[order]
    ranks = jnp.zeros_like(rows.x).at[order].set((weights.cumsum() - weights / 2) / rows.total)
    spans = (rows.x - rows.x.min()) / jnp.ptp(rows.x)

    def seed(centres: Any, widths: Any, by_value: Any, jitter: Any) -> Array:
        gaps = (jnp.where(by_value, spans, ranks) - centres[:, None]) / widths[:, None]
        shares = jax.nn.softmax(-(gaps**2) / 2 - jnp.log(widths)[:, None], axis=0)
        estimate = functools.partial(_estimate, mixture, evidence, jitter)
        params = estimate(shares)
        if mixture.family.closed_form:  # other estimates are too rough to gain from repeating
            params = lax.fori_loop(
                0, EM_STEPS, lambda _, params: estimate(mixture.shares(params, rows)), params
            )
        return Layout.of(mixture, evidence.known).flatten(params)

    return jax.vmap(seed)(centres, widths, by_value, jitter)


def _estimate(mixture: Mixture, evidence: Evidence, jitter: Array, shares: Array) -> Params:
    """Each component's start, from its share of each row."""
    family, rows, known = mixture.family, evidence.rows, evidence.known
    layout = Layout.of(family, {})

    def of_one(shares: Array, own: Params, jitter: Array) -> Params:
        given = {name: known[name] for name in family.given}
        found = family.starts(rows.reweighted(shares + 1e-12), {**given, **own})[0]
        # Components that a family has no estimates for must not start out equal.
        guessed = layout.flatten({name: name not in found for name in layout.free})
        return layout.unflatten(layout.limits().move(completed(layout, found), guessed * jitter))

    own = {name: known[name] for name in family.params if name in known}
    found = jax.vmap(of_one)(shares, own, jitter.T)
    return {"weight": jax.vmap(rows.mean)(shares) + 1e-12, **found, **known}


def arranged(mixture: Mixture, evidence: Evidence, task: Task, solution: Solution) -> Solution:
    """The solution with its components in order, and the covariance of weights that sum to 1."""
    layout = Layout.of(mixture, evidence.known)
    params = layout.unflatten(solution.theta) | evidence.known
    order = jnp.argsort(_locations(mixture, params, evidence.rows))
    # Fixed values or bounds that tell components apart tie each to its place.
    for name, values in [*task.fixed.items(), *task.bounds.items()]:
        for value in jax.tree.leaves(values) if name in mixture.params else ():
            order = jnp.where(jnp.all(value == jnp.ravel(value)[0]), order, jnp.arange(mixture.k))
    places = (mixture.k * jnp.arange(len(layout.free))[:, None] + order).ravel()

    weights = layout.flatten({name: params[name] * (name == "weight") for name in layout.free})
    weights = jnp.nan_to_num(weights)
    cov = solution.cov - jnp.outer(weights, weights) / solution.n_obs  # see `Simplex`
    path: Any = solution.path
    if path is not None:
        thetas = jax.vmap(lambda row: mixture.canonical(layout.unflatten(row) | evidence.known))
        path = (jax.vmap(layout.flatten)(thetas(path[0]))[:, places], *path[1:])
    return solution._replace(
        theta=solution.theta[places],
        cov=cov[places][:, places],
        heading=solution.heading[places],
        path=path,
    )


def _locations(mixture: Mixture, params: Params, rows: Rows) -> Array:
    """The location parameter, or with none, the mean of the values that each component holds."""
    for name in LOCATIONS:
        if name in mixture.params:
            return params[name]
    shares = mixture.shares(beside_limits(mixture, params), rows)
    return jax.vmap(lambda own: rows.reweighted(own).mean(rows.x))(shares)
