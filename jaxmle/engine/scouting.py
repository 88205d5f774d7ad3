"""Searches on thinned data, which leave the search on all of it only its last steps."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.rows import Rows
from jaxmle.engine import loop, verdict
from jaxmle.engine.components import seeds
from jaxmle.engine.endings import endings_of
from jaxmle.engine.evidence import Evidence
from jaxmle.engine.newton import newton
from jaxmle.engine.pose import pose_family
from jaxmle.engine.problem import Problem
from jaxmle.engine.search import first_reached
from jaxmle.engine.starts import strictly_inside
from jaxmle.engine.task import Task
from jaxmle.families.family import Family, Obstacle
from jaxmle.families.mixing import Mixture
from jaxmle.special.branching import in_any_dataset

THINNED_ROWS = 512
WORTH_THINNING = 16 * THINNED_ROWS
SAMPLED_ROWS, WORTH_SAMPLING = 2**14, 2**17
FAR_BEHIND = 0.1  # in log likelihood for each row
SCOUT_STEPS, SCOUT_TOL = 100, 1e-3
FINALISTS = 4
CPU_SCOUTS = 4  # at a time, so that a slow one holds up few others


def scouted_starts(family: Family, evidence: Evidence, task: Task, problem: Problem) -> Array:
    """Better starts than the problem's, where they are worth seeking."""
    is_mixture = isinstance(family, Mixture)
    if not is_mixture and (len(evidence.rows.x) <= WORTH_THINNING or family.rounded is not None):
        return problem.start
    evidence = evidence.thinned(family, THINNED_ROWS)
    problem = _scouting_problem(family, evidence, task)

    def scout(start: Array) -> tuple[Array, Array, Array]:
        descent, running = _scout(problem, start)
        is_lost = running & descent.arrived if is_mixture else running.any() | ~descent.arrived
        return jnp.where(is_lost, start, descent.best), descent.view.loss, descent.ending

    if not isinstance(family, Mixture):
        return lax.map(scout, problem.start)[0]
    chunk = math.gcd(family.searches, CPU_SCOUTS if jax.default_backend() == "cpu" else 0)
    found, losses, endings = lax.map(scout, seeds(family, evidence), batch_size=chunk)
    # A collapsed search is the last choice, however high it climbed.
    losses = jnp.where((endings == 1) | jnp.isnan(losses), jnp.finfo(float).max, losses)
    return _best_distinct(found, losses, 1e-4 / problem.size)


def sampled_starts(family: Family, evidence: Evidence, task: Task, problem: Problem) -> Array:
    """For very many plain values: each maximum that a random sample of them has, once."""
    x, weights = evidence.rows
    is_plain = evidence.rows.is_unweighted and not (evidence.known or task.bounds)
    if len(x) <= WORTH_SAMPLING or not is_plain:
        return problem.start
    picks = np.sort(np.random.default_rng(0).choice(len(x), SAMPLED_ROWS, replace=False))
    counts = jnp.ones(SAMPLED_ROWS) if weights is None else weights[picks].astype(float)
    # With the extremes, the sample's maximum has every value inside its support.
    rows = Rows(
        jnp.append(x[picks], jnp.array([x.min(), x.max()])),
        jnp.append(counts, jnp.full(2, SAMPLED_ROWS / len(x))),
    )
    sampled = _scouting_problem(family, Evidence(rows, {}), task)
    descents, are_running = lax.map(functools.partial(_scout, sampled), sampled.start)
    is_maximum = descents.arrived & (descents.ending == 0) & ~are_running.any(axis=1)
    losses = lax.map(sampled.loss, descents.best)
    maxima = jnp.where(is_maximum, losses, jnp.inf)
    found = _best_distinct(descents.best, maxima, 1e-4 / sampled.size, len(maxima))
    # A search that found none matters only if it came near the best that did.
    is_lost = ~is_maximum.any() | jnp.any(~is_maximum & (losses < maxima.min() + FAR_BEHIND))

    def from_all_rows() -> Array:  # posed afresh, so that they are worked out only if needed
        return jnp.where(is_lost, pose_family(family, evidence, {}).problem.start, found)

    return lax.cond(in_any_dataset(is_lost), from_all_rows, lambda: found)


def _scouting_problem(family: Family, evidence: Evidence, task: Task) -> Problem:
    problem = pose_family(family, evidence, task.bounds).problem
    obstacles = endings_of(family, evidence, task, Obstacle)
    return problem._replace(ending=first_reached(obstacles) if obstacles else None)


def _scout(problem: Problem, start: Array) -> tuple[loop.Descent, Array]:
    """A short search, and which parameters it ran towards a limit.

    There the slope vanishes, and the full data could not draw the search back.
    """
    inside = problem._replace(start=strictly_inside(problem.limits, start, problem.unit))
    descent = loop.descend(inside, newton(), jnp.array(SCOUT_TOL), SCOUT_STEPS)
    return descent, verdict.towards_limit(inside, descent.view) != 0


def _best_distinct(thetas: Array, losses: Array, same: Array, count: int = FINALISTS) -> Array:
    """The best few that are not one maximum found again. NaN, which takes no step, fills up."""

    def pick(losses: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmin(losses)
        rest = jnp.where(losses - losses[best] <= same, jnp.inf, losses)
        return rest, jnp.where(jnp.isfinite(losses[best]), thetas[best], jnp.nan)

    return lax.scan(pick, losses, length=count)[1]
