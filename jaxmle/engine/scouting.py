"""Searches on thinned data, which leave the search on all of it only its last steps."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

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

THINNED_ROWS = 512
WORTH_THINNING = 16 * THINNED_ROWS
SCOUT_STEPS, SCOUT_TOL = 100, 1e-3
FINALISTS = 4
CPU_SCOUTS = 4  # at a time, so that a slow one holds up few others


def scouted_starts(family: Family, evidence: Evidence, task: Task, problem: Problem) -> Array:
    """Better starts than the problem's, where they are worth seeking."""
    is_mixture = isinstance(family, Mixture)
    if not is_mixture and (len(evidence.rows.x) <= WORTH_THINNING or family.rounded is not None):
        return problem.start
    evidence = evidence.thinned(family, THINNED_ROWS)
    problem = pose_family(family, evidence, task.bounds).problem
    obstacles = endings_of(family, evidence, task, Obstacle)
    problem = problem._replace(ending=first_reached(obstacles) if obstacles else None)

    def scout(start: Array) -> tuple[Array, Array, Array]:
        inside = problem._replace(start=strictly_inside(problem.limits, start, problem.unit))
        descent = loop.descend(inside, newton(), jnp.array(SCOUT_TOL), SCOUT_STEPS)
        # Next to a limit the slope vanishes, and the full data could not draw the search back.
        running = verdict.towards_limit(inside, descent.view) != 0
        found = jnp.where(running & descent.arrived, start, descent.best)
        if not is_mixture:
            found = jnp.where(descent.arrived & ~running.any(), found, start)
        return found, descent.view.loss, descent.ending

    if not isinstance(family, Mixture):
        return lax.map(scout, problem.start)[0]
    chunk = math.gcd(family.searches, CPU_SCOUTS if jax.default_backend() == "cpu" else 0)
    found, losses, endings = lax.map(scout, seeds(family, evidence), batch_size=chunk)
    # A collapsed search is the last choice, however high it climbed.
    losses = jnp.where((endings == 1) | jnp.isnan(losses), jnp.finfo(float).max, losses)
    return _best_distinct(found, losses, 1e-4 / problem.size)


def _best_distinct(thetas: Array, losses: Array, same: Array) -> Array:
    """The best few that are not one maximum found again. NaN, which takes no step, fills up."""

    def pick(losses: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmin(losses)
        rest = jnp.where(losses - losses[best] <= same, jnp.inf, losses)
        return rest, jnp.where(jnp.isfinite(losses[best]), thetas[best], jnp.nan)

    return lax.scan(pick, losses, length=FINALISTS)[1]
