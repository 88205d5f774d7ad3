"""Profile and Wald intervals, for parameters and for functions of them."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxmle.constraints import Limits
from jaxmle.engine.profile import Profile, Query
from jaxmle.engine.spring import End
from jaxmle.engine.task import Task
from jaxmle.errors import counted
from jaxmle.families.family import Family
from jaxmle.inference.asking import ask, of_each, stacked
from jaxmle.inference.quantities import Target
from jaxmle.precision import arithmetic

if TYPE_CHECKING:
    from jaxmle.result import Fit

Ends = tuple[np.ndarray, np.ndarray]


class Estimate(NamedTuple):
    """A function of the parameters, at their estimates."""

    estimate: Any
    se: Any
    interval: tuple[Any, Any]
    """(low, high)."""


def check_level(level: Any) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def by_name(target: Target, ends: Ends) -> dict[str, tuple[Any, Any]]:
    low, high = map(target.shaped, ends)
    return {name: (low[name], high[name]) for name in low}


def estimated(target: Target, se: np.ndarray, ends: Ends) -> Estimate:
    return Estimate(
        target.shaped(target.estimate), target.shaped(se), tuple(map(target.shaped, ends))
    )


def wald(fit: Fit, target: Target, se: np.ndarray, level: float) -> Ends:
    """Symmetric on the unconstrained scale. Beside a cliff, an exponential tail to one side."""
    z, side = scipy.special.ndtri(0.5 + level / 2), cliff_sides(fit, target)
    reach = [np.where(side == 0, z, -np.log1p(-level) * (side == way)) * way for way in (-1, 1)]
    # An angle has no limits to keep away from, though it reaches only half a turn.
    ends = (
        np.where(target.periods, -np.inf, target.low),
        np.where(target.periods, np.inf, target.high),
    )
    with arithmetic():
        low, high = np.asarray(_moved(*ends, target.estimate, np.array(reach) * se))
    return np.maximum(low, target.low), np.minimum(high, target.high)


@jax.jit
def _moved(low: Any, high: Any, value: Any, distance: Any) -> Any:
    limits = Limits(low, high)
    most = jnp.where(limits.bounded, 300.0, np.inf)  # e-folds, beyond which the growth overflows
    return limits.move(value, jnp.clip(distance / limits.slope(value), -most, most))


def profile(fit: Fit, target: Target, se: np.ndarray, level: float) -> Ends:
    ends = profile_ends(
        fit, target, se, np.arange(target.estimate.shape[-1]), cutoffs(fit, target, level)
    )
    if not fit.shape and (count := int(np.isnan(ends).sum())):
        warnings.warn(
            f"The profile could not be followed to {counted(count, 'end')} of its intervals, which "
            'are NaN. Try method="bootstrap".',
            RuntimeWarning,
            stacklevel=4,
        )
    return ends


def profile_ends(
    fit: Fit, target: Target, se: np.ndarray, index: np.ndarray, deviances: np.ndarray
) -> Ends:
    """Where the deviance reaches each of `deviances`, for the number at each of `index`."""
    solution, count = fit._solution, len(index)
    # The axes are the batch's, then the two ways, the numbers and the fields of an `End`.
    table = np.empty((*fit.shape, 2, count, len(End._fields)))
    facts = np.empty((4, *target.estimate.shape))
    facts[0], facts[1], facts[2], facts[3] = (
        target.estimate,
        se,
        target.low,
        target.high,
    )
    ends = End(index, np.array([[-1.0], [1.0]]), deviances[..., None, :], *facts[..., None, index])
    arguments = stacked(target.arguments, *fit.shape)

    def sought(ends: End, chosen: Any) -> np.ndarray:
        for column, values in enumerate(ends):
            table[..., column] = values
        rows = table.reshape(*fit.shape, 2 * count, len(ends))
        query = Query(solution.theta, solution.loglik, solution.ending > 0, arguments, rows)
        blank = np.full(rows.shape[:-1], np.nan)
        found = ask(fit, Profile(target.quantity), query, chosen & bool(count), blank)
        return found.reshape(table.shape[:-1])

    if not fit._free:
        return target.estimate, target.estimate
    if target.is_users:
        found = _with_guessed_range(sought, ends, fit.converged)
    else:
        found = sought(ends, fit.converged)
    # Rounding must not leave the estimate outside.
    found = np.where(ends.way * found < ends.way * ends.estimate, ends.estimate, found)
    return found[..., 0, :], found[..., 1, :]


def _with_guessed_range(sought: Callable[[End, Any], np.ndarray], ends: End, chosen: Any) -> Any:
    """A positive number may fall by orders of magnitude, which only its log can follow.

    So a range is guessed from the estimate. An end that comes near its edge is sought without it.
    """
    value = ends.estimate
    low = np.where(value > 0, 0.0, -np.inf)
    high = np.select([value < 0, (value > 0) & (value < 1)], [0.0, 1.0], np.inf)
    found, edge = (
        sought(ends._replace(low=low, high=high), chosen),
        np.where(ends.way < 0, low, high),
    )
    with np.errstate(invalid="ignore"):
        is_near = np.isfinite(edge) & (np.abs(found - edge) < 1e-3 * np.abs(value - edge))
    doubtful = is_near | np.isnan(found)
    again = sought(ends, chosen & doubtful.any(axis=(-2, -1)))
    return np.where(doubtful & (np.isnan(found) | (again < low) | (again > high)), again, found)


def cutoffs(fit: Fit, target: Target, level: float) -> np.ndarray:
    """The deviance that the truth stays under, with probability `level`."""
    found = np.full(target.estimate.shape, scipy.special.chdtri(1, 1 - level))
    family, n = fit.model, np.maximum(fit._solution.n_obs, 1)[..., None]
    if not isinstance(family, Family):
        return found
    for name, factor in family.cutoff_factors(n, fit._free).items():
        if name in fit._free:
            alone = (target.slopes != 0) == (np.array(fit.free) == name)
            found = np.where(alone.all(axis=-1), factor * found, found)
    if not family.edges(1.0):
        return found
    # Half the deviance is an exponential variable for each cliff that the number moves away from.
    pushes = _cliff_pushes(fit, target)
    count = np.maximum((pushes > 0).sum(axis=-1), (pushes < 0).sum(axis=-1))
    others = len(fit._free) - np.maximum(count, 1)
    on_cliffs = (
        scipy.special.chdtri(2 * np.maximum(count, 1), 1 - level) * n / np.maximum(n - others, 1)
    )
    return np.where(count > 0, on_cliffs, found)


def cliff_sides(fit: Fit, target: Target) -> np.ndarray:
    """-1 or 1 for a number whose truth can lie on only that side of its estimate; otherwise 0."""
    pushes = _cliff_pushes(fit, target)
    return np.asarray((pushes > 0).any(axis=-1) * 1 - (pushes < 0).any(axis=-1))


def _cliff_pushes(fit: Fit, target: Target) -> np.ndarray:
    """How each number moves as each parameter leaves its cliff; 0 if others matter more."""
    family, layout = fit.model, fit._layout
    edges = family.edges(1.0) if isinstance(family, Family) else {}
    if not edges:
        return np.zeros((*target.estimate.shape, 1))

    def is_on_a_value(task: Task, theta: np.ndarray) -> np.ndarray:
        lower, upper = task.sample.ends
        return (np.where(lower == upper, lower, np.nan)[..., None] == theta[..., None, :]).any(-2)

    away = layout.each(lambda name, _: 0 if name not in edges else 1 if edges[name][0] == 1 else -1)
    away = away * of_each(fit, is_on_a_value, fit._solution.theta)
    shares = np.nan_to_num(target.slopes**2 * fit.cov.diagonal(axis1=-2, axis2=-1)[..., None, :])
    pushes = target.slopes * away[..., None, :]
    matters = np.sum(shares * (pushes != 0), axis=-1) > shares.sum(axis=-1) / 2
    return pushes * matters[..., None]
