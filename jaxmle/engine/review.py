"""Ways to miss a maximum that censoring and truncation open up, whatever the family."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxmle.engine.chart import View
from jaxmle.engine.evidence import Evidence
from jaxmle.engine.layout import Layout
from jaxmle.engine.linalg import some, total
from jaxmle.engine.problem import Problem
from jaxmle.engine.verdict import Verdict, squared_errors
from jaxmle.families.everywhere import beside_limits
from jaxmle.families.family import Family
from jaxmle.special.branching import in_any_dataset
from jaxmle.status import Status

# Rows and windows that are both less likely than this cancel each other's digits.
LEAST_LOG_DENSITY = -2e4


def has_run_away(family: Family, evidence: Evidence, problem: Problem, view: View) -> Array:
    """Has the search gone so far, still climbing, that float64 cannot follow it?"""
    assert evidence.parts is not None
    growth = problem.limits.slope(view.theta) / problem.limits.slope(problem.start)
    far = some((growth > 1e100) | (growth < 1e-100))
    if not evidence.parts.truncated:
        return far
    likeliest = _likeliest(family, evidence, view)
    cancels = (likeliest < LEAST_LOG_DENSITY) & (view.loss < -LEAST_LOG_DENSITY / 20)
    return far | (cancels & _is_level(problem, view))


def is_creeping(family: Family, evidence: Evidence, problem: Problem, view: View) -> Array:
    """Is the search in a level valley, with nearly all the probability outside the windows?"""
    width = jnp.ptp(evidence.rows.x) + family.discrete
    is_outside = _likeliest(family, evidence, view) + jnp.log(width) < jnp.log(0.01)
    return is_outside & (view.distance(problem.size) < 0.02) & _is_level(problem, view)


def _is_level(problem: Problem, view: View) -> Array:
    """Far windows may hold a sharp maximum too, as an exponential's do."""
    return (view.distance(problem.size) < 1) & some(~(squared_errors(problem, view) < 1))


def _likeliest(family: Family, evidence: Evidence, view: View) -> Array:
    params = Layout.of(family, evidence.known).unflatten(view.theta) | evidence.known
    return jnp.nanmax(family.log_prob(params, evidence.rows.x))


def reviewed(
    family: Family, evidence: Evidence, problem: Problem, view: View, verdict: Verdict, ran: Array
) -> Verdict:
    """The verdict, or NO_MAXIMUM if the search `ran` away or left the family."""
    odd = ran | (verdict.status != Status.CONVERGED) | _is_nil(evidence, view)
    review = functools.partial(_reviewed, family, evidence, problem, view, verdict, ran)
    return lax.cond(in_any_dataset(odd), review, lambda: verdict)


def _is_nil(evidence: Evidence, view: View) -> Array:
    return jnp.abs(view.loss) * evidence.size < 1e-7


def _reviewed(
    family: Family, evidence: Evidence, problem: Problem, view: View, verdict: Verdict, ran: Array
) -> Verdict:
    assert evidence.parts is not None
    status, theta, heading = verdict
    at_own_limit = Layout.of(family, evidence.known).limits().side(theta) != 0
    on_limit = (status == Status.BOUNDARY) & some(at_own_limit)
    left = on_limit & ~_is_member(family, evidence, theta, view.theta, total(at_own_limit * 1))

    # A distribution that narrows onto a value which every row allows can only gain by it.
    lower, upper = evidence.innermost()
    exact = evidence.parts.exact
    has_density = exact is not None and not family.discrete and jnp.any(exact.weights > 0)
    unsettled = (status == Status.NOT_IDENTIFIED) | (status == Status.NOT_CONVERGED)
    # That never ends if it must put a density there, or all its probability in a closed interval.
    narrows, intervals = has_density, evidence.parts.intervals
    if intervals is not None and not (family.discrete or family.abrupt):
        is_closed = jnp.isfinite(intervals.upper - intervals.data)
        narrows |= jnp.any(is_closed) & jnp.all(intervals.weights >= 0)
    is_spike = narrows & (lower <= upper) & unsettled & some(_travelled(problem, view) != 0)
    is_certain = ~jnp.asarray(has_density) & _is_nil(evidence, view)

    hopeless = ran | left | is_spike | (is_certain & (status != Status.BOUNDARY))
    heading = jnp.where(left, heading, _travelled(problem, view))
    return Verdict(
        jnp.where(hopeless, Status.NO_MAXIMUM, status),
        jnp.where(hopeless, view.theta, theta),
        jnp.where(hopeless, heading, verdict.heading),
    )


def _is_member(
    family: Family, evidence: Evidence, limit: Array, near: Array, count: Array
) -> Array:
    """Do the parameters at their limits still name the distribution that the search was nearing?

    A Poisson of rate 0 does. An exponential of rate 0, or a truncated gamma of shape 0, does not.
    """
    layout = Layout.of(family, evidence.known)

    def agree(x: Array) -> Array:
        there = family.log_prob(beside_limits(family, layout.unflatten(limit) | evidence.known), x)
        here = family.log_prob(layout.unflatten(near) | evidence.known, x)
        return jnp.any(jnp.isfinite(there)) & ~jnp.any(jnp.abs(there - here) > 1e-4)

    agrees = agree(evidence.rows.x)
    if family.discrete:  # all the mass may gather on an end, where no row stands
        for end in family.support_given(evidence.known):
            agrees |= (count == 1) & agree(end + 0 * evidence.rows.x)
    return agrees


def _travelled(problem: Problem, view: View) -> Array:
    """The way that each parameter has gone, if that was far beside the others."""
    start, theta, limits = problem.start, view.theta, problem.limits
    e_folds = jnp.abs(jnp.log(limits.slope(theta) / limits.slope(start)))
    far = jnp.where(
        limits.bounded, e_folds, jnp.log1p(jnp.abs(theta - start) / problem.unit(start))
    )
    return jnp.where(far > jnp.maximum(far.max() / 5, 0.1), jnp.sign(theta - start), 0).astype(int)
