"""Several models fitted to one dataset, and ranked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxmle import families as built_in
from jaxmle.data.sample import Sample
from jaxmle.devices import map_on_cores
from jaxmle.engine.compiled import MOST_COMPILING
from jaxmle.errors import DataError, FitError, counted, require_known
from jaxmle.families import Family
from jaxmle.fitting import fit
from jaxmle.model import Model
from jaxmle.request import model_for, read_data
from jaxmle.result import Fit
from jaxmle.status import Status
from jaxmle.tables import Shown, Table

CRITERIA = {"aic": "AIC", "bic": "BIC", "aicc": "AICc"}
MOST_ROWS_IN_THREADS = 2**20


class Ranked(NamedTuple):
    name: str
    fit: Fit
    aic: float
    bic: float
    aicc: float
    delta: float
    """How far its criterion is above the best."""
    weight: float
    """Proportional to exp(-delta / 2)."""


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Shown):
    """A sequence of `Ranked` fits, the best first. A name picks one too."""

    ranking: tuple[Ranked, ...]
    excluded: dict[str, str]
    """The models that were not ranked, each with the reason."""
    criterion: str

    @property
    def best(self) -> Fit:
        if not self.ranking:
            raise FitError("No model could be fitted.\n" + "\n".join(self._reasons()), None)
        return self.ranking[0].fit

    def __len__(self) -> int:
        return len(self.ranking)

    def __iter__(self) -> Iterator[Ranked]:
        return iter(self.ranking)

    def __getitem__(self, key: int | str) -> Ranked:
        if not isinstance(key, str):
            return self.ranking[key]
        if key in self.excluded:
            raise KeyError(f"{key} was not ranked. {self.excluded[key]}")
        return {row.name: row for row in self.ranking}[key]

    def _reasons(self) -> list[str]:
        reasons = dict.fromkeys(self.excluded.values())
        names = (", ".join(k for k, v in self.excluded.items() if v == why) for why in reasons)
        return [f"Not ranked: {named}. {why}" for named, why in zip(names, reasons, strict=True)]

    def _table(self) -> Table:
        headings = ["", "parameters", "log likelihood", *CRITERIA.values(), "delta", "weight"]
        rows = [
            [
                row.name + " *" * (row.fit.status == Status.BOUNDARY),
                str(row.fit._layout.dimension),
                *(f"{value:.2f}" for value in (row.fit.loglik, *row[2:-1])),
                f"{row.weight:.3f}",
            ]
            for row in self.ranking
        ]
        at_limit = ["* Its maximum lies at a limit."] * any(row[0].endswith(" *") for row in rows)
        title = f"{counted(len(rows), 'model')} ranked by {CRITERIA[self.criterion]}"
        return Table(title, [headings, *rows] if rows else [], at_limit + self._reasons())


def compare(
    data: Any,
    families: Sequence[str | Family | Model] | None = None,
    *,
    criterion: Literal["aic", "bic", "aicc"] = "aic",
    discrete: bool | None = None,
    **options: Any,
) -> Comparison:
    """Fit each of several models to the data, and rank them.

    Args:
        data: as for `fit`.
        families: names, families or models; by default, each built-in one that suits the data.
        criterion: what to rank by.
        discrete: whether to rank mass functions or densities, where there are both. By default
            it is mass functions if every value is a whole number from 0 up.
        options: keywords of `fit`. Each model takes the fixed values and bounds that it has.
    """
    require_known(criterion, CRITERIA, "criterion")
    if isinstance(families, str | Family | Model | type):
        families = [families]
    models = [model_for(m, data) for m in (built_in.BY_NAME if families is None else families)]
    if not models:
        raise ValueError("There are no models to compare.")
    by_name = {key: options.pop(key, None) or {} for key in ("fixed", "bounds", "init")}
    for name in (name for values in by_name.values() for name in values):
        require_known(name, {key: 0 for model in models for key in _names(model)}, "parameter")
    misfit = _misfits(data, models, discrete, families is None, by_name["fixed"])

    def attempt(model: Family | Model) -> Fit | DataError | FitError:
        own: Any = {key: {k: v[k] for k in v if k in _names(model)} for key, v in by_name.items()}
        try:
            return fit(model, data, **options | own | {"throw": True})
        except (DataError, FitError) as error:
            return error

    suited = [model for model, reason in zip(models, misfit, strict=True) if not reason]
    attempts: Iterator[Any] = map(attempt, suited)
    if _suits_threads(data, models, options):
        attempts = map_on_cores(attempt, suited, MOST_COMPILING)
    fits, excluded, errors = {}, {}, []
    for label, reason in zip(_labels(models), misfit, strict=True):
        found = reason or next(attempts)
        if isinstance(found, Fit):
            fits[label] = found
        else:
            excluded[label] = str(found)
            errors += [found] * (not reason)
    # What every model refuses alike is a fault of the data.
    if not fits and len({str(error) for error in errors}) == 1 and isinstance(errors[0], DataError):
        raise errors[0]
    return Comparison(_ranked(fits, criterion), excluded, criterion)


def _suits_threads(data: Any, models: list[Any], options: Mapping[str, Any]) -> bool:
    """Not the caller's own code, a mesh that must keep in step, or data too large to copy often."""
    is_ours = all(model in built_in.BY_NAME.values() for model in models)
    is_plain = options.keys() <= {"weights", "truncate", "missing", "tol", "max_steps"}
    return is_ours and is_plain and read_data(models[0], data).length <= MOST_ROWS_IN_THREADS


def _names(model: Family | Model) -> list[str]:
    return [*model.params, *model.given]


def _labels(models: list[Family | Model]) -> list[str]:
    names = [model.name for model in models]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _misfits(
    data: Any, models: list[Any], discrete: bool | None, is_default: bool, fixed: Mapping[str, Any]
) -> list[str]:
    """For each model, why it is not to be fitted, if there is a reason."""
    known = [model for model in models if isinstance(model, Family)]
    if not known:
        return [""] * len(models)
    sample = read_data(known[0], data)
    if discrete is None:
        kinds = {family.discrete for family in known}
        discrete = kinds.pop() if len(kinds) == 1 else _are_counts(sample)
    is_zero = (sample.data == 0) & (sample.ends[1] == 0)
    zero_is_mass = is_zero.any() and any(f.holds_low_end for f in known if f.discrete == discrete)

    def reason(family: Family) -> str:
        if family.discrete != discrete:
            ranked, other = ("mass functions", "densities")[:: 1 if discrete else -1]
            return f"These {ranked} cannot be ranked against {other}: see discrete={not discrete}."
        if zero_is_mass and not family.holds_low_end:
            return "A density at zero cannot be ranked against a mass there."
        if missing := [name for name in family.given if name not in fixed]:
            return f"Pass fixed={{{missing[0]!r}: ...}} to fit it."
        if is_default and family.period is not None:
            return "It is for angles, and is fitted only when it is named."
        return ""

    return [reason(model) if isinstance(model, Family) else "" for model in models]


def _are_counts(sample: Sample) -> bool:
    """Bins with whole edges are as likely to be of measurements, so only exact values tell."""
    x = sample.data[sample.data == sample.ends[1]]
    return bool(x.size and np.all((x >= 0) & (x == np.round(x))))


def _ranked(fits: dict[str, Fit], criterion: str) -> tuple[Ranked, ...]:
    def criteria(fit: Fit) -> dict[str, float]:
        k, spare = fit._layout.dimension, fit.n_obs - fit._layout.dimension - 1
        aicc = fit.aic + 2 * k * (k + 1) / spare if spare > 0 else np.inf
        return {"aic": float(fit.aic), "bic": float(fit.bic), "aicc": float(aicc)}

    if len({fit.n_obs for fit in fits.values()}) > 1:
        raise DataError("These models count different numbers of observations in the data.")
    scores = {name: criteria(fit) for name, fit in fits.items()}
    names = sorted(fits, key=lambda name: scores[name][criterion])
    deltas = np.array([scores[name][criterion] - scores[names[0]][criterion] for name in names])
    weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
    return tuple(
        Ranked(name, fits[name], **scores[name], delta=float(delta), weight=float(weight))
        for name, delta, weight in zip(names, deltas, weights, strict=True)
    )
