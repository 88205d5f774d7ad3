"""A fit in words."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxmle.diagnosis import bad_start
from jaxmle.errors import FEW, counted, listed
from jaxmle.families.family import Family, Limit, Obstacle
from jaxmle.families.mixing import Mixture
from jaxmle.model import Model
from jaxmle.status import Status
from jaxmle.tables import Table, digits, number

if TYPE_CHECKING:
    from jaxmle.result import Fit

MOST_ROWS = 100
_CUSTOM_CAUSES = (
    " If the support ends at a parameter, give that parameter bounds= at the data's extreme. If an "
    "estimate in fit.params is huge or tiny, it may be running to a limit: fit the simpler model."
)


def summary(fit: Fit) -> Table:
    return _batch_summary(fit) if fit.shape else _single_summary(fit)


def message(fit: Fit) -> str:
    if fit.shape:
        counts = np.bincount(np.ravel(fit.status))
        return ", ".join(f"{count:,} {Status(code)}" for code, count in enumerate(counts) if count)
    fit = jax.tree.map(np.asarray, fit)
    solution, steps = fit._solution, counted(fit.steps, "step")
    named = [index for index, way in enumerate(solution.heading) if way]
    free = fit.free
    names = listed([free[index] for index in named])
    ending, words = fit._ending, fit._layout.in_words()
    tied = listed(list(dict.fromkeys(filter(None, (words[index] for index in named)))))
    if isinstance(ending, Obstacle) and fit.status != Status.INVALID_DATA:
        return (fit.status == Status.NO_MAXIMUM and _degeneracy(fit)) or ending.reason
    match fit.status:
        case Status.CONVERGED if isinstance(fit.model, Model) and fit._on_kinks.any():
            return (
                "The maximum lies on kinks, and was verified there. The standard errors hold only "
                "if the model is the data's true density: the bootstrap's do not need that."
            )
        case Status.CONVERGED:
            return f"The maximum was verified {f'after {steps}' if fit.steps else 'directly'}."
        case Status.BOUNDARY if tied:
            return f"The maximum lies at the limit where {tied}."
        case Status.NO_MAXIMUM if tied and all(solution.heading[i] < 0 for i in named):
            return f"The likelihood keeps climbing towards the limit where {tied}."
        case Status.BOUNDARY:
            limits = listed([f"{free[i]} = {solution.theta[i]:g}" for i in named])
            return f"The maximum lies at the limit {limits}, where {_in_the_limit(fit)}."
        case Status.NO_MAXIMUM:
            ways = {-1: "falls", 1: "rises"}
            moves = listed([f"{free[i]} {ways[solution.heading[i]]}" for i in named])
            return (
                _degeneracy(fit)
                or f"The likelihood keeps climbing{f' as {moves}' * bool(moves)}.{_remedy(fit)}"
            )
        case Status.NOT_IDENTIFIED:
            return f"The data cannot determine {names}: other values fit equally well. " + (
                "Use fewer components."
                if isinstance(fit.model, Mixture)
                else "Fix or remove a parameter."
                + " If it is a poor start that led here, pass init=." * isinstance(fit.model, Model)
            )
        case Status.INVALID_DATA:
            return _complaint(fit)
    return _why_not_converged(fit, steps)


def _in_the_limit(fit: Fit) -> str:
    ending = fit._ending
    if fit.limit is None or not isinstance(ending, Limit):
        return "there is no standard error"
    family, params = fit.limit
    values = listed([f"{name} = {params[name]:.6g}" for name in ending.extra])
    becomes = f"the {fit.model.name} becomes the {family.name}" + f" with {values}" * bool(values)
    beyond = ". No regular maximum was found, and past this limit the likelihood is unbounded"
    return becomes + beyond * ending.last_resort


def _why_not_converged(fit: Fit, steps: str) -> str:
    distance = float(fit._solution.distance)
    if math.isnan(distance) and not fit.steps:
        return bad_start(fit)
    causes = _CUSTOM_CAUSES * isinstance(fit.model, Model)
    if math.isnan(distance):
        return f"The optimiser diverged after {steps}. If you chose it, lower its rate.{causes}"
    doubt = " Truncated data may have no maximum in this family: then fix or bound a parameter."
    return (
        f"Stopped after {steps}, an estimated {distance:.2g} standard errors from the maximum. "
        f"Raise max_steps, or try another init or optimizer.{doubt * _is_truncated(fit)}{causes}"
    )


def _is_truncated(fit: Fit) -> bool:
    return fit._task is not None and fit._task.sample.window is not None


def _degeneracy(fit: Fit) -> str:
    """What about the data leaves no maximum, where that is plain."""
    if not isinstance(fit.model, Family) or fit._task is None:
        return ""
    sample = fit._checked_task().sample
    x = sample.data
    if sample.upper is not None and (x != sample.upper).any():
        return _shared_value(x, sample.upper, fit.model.discrete)
    if fit.model.discrete:
        return ""
    if len(x) == 1:
        cause = "There is only one observation" + ", and it is 0" * (not x[0])
    elif np.ptp(x) <= 16 * np.spacing(abs(x[0])):
        cause = f"All {len(x):,} values equal {x[0]:g}{', but for rounding' * bool(np.ptp(x))}"
    else:
        return ""
    return f"{cause}, so the likelihood grows without limit as the density narrows to a spike."


def _shared_value(lower: np.ndarray, upper: np.ndarray, discrete: bool) -> str:
    for ends, side, way in [(upper, "right", "above"), (-lower, "left", "below")]:
        if (ends == np.inf).all():
            return (
                f"Every value is {side}-censored, so the likelihood keeps climbing as the "
                f"distribution moves {way} them all."
            )
    if lower.max() > upper.min() or discrete:
        return ""
    if (lower == upper).any():
        return (
            f"The only exact value is {lower.max():g}, and every censored row allows it, so the "
            "likelihood grows without limit as the density narrows to a spike there."
        )
    return (
        f"Every interval holds or touches {lower.max():g}, so the likelihood keeps climbing as the "
        "distribution narrows. Narrower intervals are needed, or a fixed spread."
    )


def _remedy(fit: Fit) -> str:
    if isinstance(fit.model, Mixture):
        return " Use fewer components, or a simpler family."
    if _is_truncated(fit):
        return (
            f" Within its window, the data looks like a limit of the {fit.model.name} family that "
            "is no member of it. Fix or bound a parameter, or choose another family."
        )
    return ""


def _complaint(fit: Fit) -> str:
    if fit._separate is not None:
        return str(fit._separate.tasks[0])
    try:
        fit._checked_task()
    except ValueError as error:
        return str(error)
    if isinstance(fit.model, Model):
        return (
            "Nothing is left to count, or log_prob indexes a parameter past its end, which JAX "
            "allows without a word. Codes for k groups must run from 0 to k - 1."
        )
    return "The data cannot be used."


def _single_summary(fit: Fit) -> Table:
    rows = [["", "estimate", "std. error"]]
    for name, values in fit.params.items():
        errors = np.asarray(fit.se[name] if fit._has_cov else values * np.nan)
        shown = MOST_ROWS if np.size(values) <= MOST_ROWS else FEW
        for index, value in itertools.islice(np.ndenumerate(np.asarray(values)), shown):
            error = "fixed" if name in fit._fixed else number(errors[index])
            label = name + (str(list(index)) if index else "")
            rows.append([label, digits(value, errors[index]), error])
        if np.size(values) > shown:
            rows.append([f"and {np.size(values) - shown:,} more", "", ""])
    notes = [
        f"log likelihood {fit.loglik:.4f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}",
        f"{fit.status}: {fit.message}",
        *["The standard errors are worked out when fit.se is first read."] * (not fit._has_cov),
    ]
    return Table(f"{fit.model.name} fit to {counted(fit.n_obs, 'observation')}", rows, notes)


def _batch_summary(fits: Fit) -> Table:
    title = f"{counted(math.prod(fits.shape), fits.model.name + ' fit')}: {fits.message}"
    estimates = np.asarray(fits._solution.theta)[np.asarray(fits.converged)]
    if not len(estimates):
        return Table(title)
    quantiles = np.quantile(estimates, [0.05, 0.5, 0.95], axis=0, method="nearest").T
    rows = [
        [name, *(digits(value, high - low) for value in (low, median, high))]
        for name, (low, median, high) in zip(fits.free, quantiles.tolist(), strict=True)
    ]
    return Table(
        title,
        [["", "5%", "median", "95%"], *rows[:MOST_ROWS]],
        [f"and {len(rows) - MOST_ROWS:,} more"] * (len(rows) > MOST_ROWS),
    )
