"""A request to fit, split into what is compiled in and what is passed as arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jaxmle.data.arrays import namespace
from jaxmle.data.parts import interval_rules
from jaxmle.data.rules import Rule, are_kept, finite_values
from jaxmle.data.sample import Sample
from jaxmle.engine.layout import Layout
from jaxmle.engine.newton import newton
from jaxmle.engine.verdict import DEFAULT_TOL
from jaxmle.families.compound import Compound
from jaxmle.families.family import Family
from jaxmle.model import Model

# Squares and second derivatives of larger or smaller data would leave the range of float64.
LARGEST, SMALLEST = 1e100, 1e-100
NEWTON_STEPS, OTHER_STEPS = 1_000, 10_000
MOST_FOR_NEWTON = 100  # parameters


class Plan(NamedTuple):
    """What is compiled in."""

    model: Family | Model
    optimizer: optax.GradientTransformation | None
    """None takes the family's closed form."""
    drop_missing: bool
    path_length: int = 0
    displace: bool = False
    """Start a family away from its estimate, so that the optimiser is not handed the answer."""
    hessian_free: bool = False
    job: Callable[["Plan", "Task"], Any] | None = None
    """What to work out for each task, in place of its `Solution`."""

    @staticmethod
    def default(model: Family | Model, fixed: Any, drop_missing: bool = False) -> "Plan":
        if isinstance(model, Model) and Layout.of(model, fixed).raw.size > MOST_FOR_NEWTON:
            return Plan(model, optax.lbfgs(), drop_missing, hessian_free=True)
        return Plan(model, None if has_closed_form(model) else newton(), drop_missing)

    def suited_to(self, task: "Task") -> "Plan":
        """A closed form holds only for exact values that were not truncated."""
        if self.optimizer is None and needs_parts(self.model, task.sample):
            return self._replace(optimizer=newton())
        return self

    @property
    def default_steps(self) -> int:
        """For the optimiser that `default` chooses."""
        return OTHER_STEPS if self.hessian_free else NEWTON_STEPS

    @property
    def extras(self) -> int:
        return self.model.extras if isinstance(self.model, Family) else 0


class Task(NamedTuple):
    """One dataset's arrays. In a batch, each has a leading axis but `tol` and `max_steps`."""

    sample: Any
    """A `Sample`; or on its way from the host to the engine, the `Parts` of one."""
    fixed: dict[str, Any]
    """Fixed values that all rows share."""
    init: dict[str, Any]
    bounds: dict[str, tuple[Any, Any]]
    tol: Any
    max_steps: Any
    query: Any = None
    """Further arrays, for the plan's `job`."""

    @property
    def known(self) -> dict[str, Any]:
        return self.fixed | self.sample.per_row

    @property
    def datasets(self) -> int:
        """The number of datasets in a batch."""
        return len(jax.tree.leaves(self.sample)[0])

    def by_default(self, plan: Plan) -> "Task":
        return self._replace(tol=np.float64(DEFAULT_TOL), max_steps=np.int64(plan.default_steps))

    def map_datasets(self, function: Callable[..., Any], *others: "Task") -> "Task":
        """`jax.tree.map` over the arrays that differ between datasets: all but the two shared."""
        tasks = (task._replace(tol=None, max_steps=None) for task in (self, *others))
        return jax.tree.map(function, *tasks)._replace(tol=self.tol, max_steps=self.max_steps)


@dataclass(frozen=True, eq=False)
class Separate:
    """The tasks of datasets that do not stack, or why each could not be read. Opaque to JAX."""

    tasks: Sequence[Task | str]


def has_closed_form(model: Family | Model) -> bool:
    return isinstance(model, Family) and model.closed_form


def needs_parts(model: Family | Model, sample: Any) -> bool:
    """Is this fitted as `Parts`? A compound family always is, as it shares their troubles."""
    return not isinstance(sample, Sample) or sample.is_partial or isinstance(model, Compound)


def unused_rows(model: Family | Model, sample: Sample, drop_missing: bool) -> np.ndarray:
    unused = np.zeros(sample.length, bool)
    if isinstance(model, Model):
        return sample.missing(sample.length) if drop_missing else unused
    if sample.weights is not None:
        unused = sample.weights == 0
    return unused | sample.missing_of_family() if drop_missing else unused


def data_rules(model: Family | Model, task: Task) -> Iterator[Rule]:
    """What the rows must satisfy."""
    sample, exact = task.sample, _exact_values(task.sample)
    yield from (
        model.rules(sample.data) if isinstance(model, Model) else finite_values(exact, "data")
    )
    for what, values in sample._replace(data=None).named().items():
        yield from finite_values(values, what)
    if sample.weights is not None:
        yield Rule(sample.weights < 0, "negative", "Weights and counts are frequencies.", "weights")
    yield from fixed_rules(model, sample.per_row | {name: task.known[name] for name in model.given})
    if isinstance(model, Family):
        yield from _family_rules(model, task, exact)


def fixed_rules(model: Family | Model, fixed: Mapping[str, Any]) -> Iterator[Rule]:
    for name, values in fixed.items():
        if name in model.params:
            low, high = model.params[name].low, model.params[name].high
            advice = f"{name} must lie in ({low:g}, {high:g})."
            yield Rule((values <= low) | (values >= high), "impossible", advice, name)
        else:
            yield from finite_values(values, name)
    if isinstance(model, Family):
        yield from model.given_rules(fixed)


def _family_rules(family: Family, task: Task, x: Any) -> Iterator[Rule]:
    sample, known, (lower, upper) = task.sample, task.known, task.sample.ends
    if sample.is_partial:
        yield from interval_rules(family.domain(known), sample)
    for rule in family.rules(x, known):
        yield rule if x is lower else rule._replace(broken=rule.broken & (lower == upper))
    for name, (low, _) in family.edges(lower).items():
        high = family.edges(upper)[name][1]
        asked = {"fixed value": known.get(name), "starting value": task.init.get(name)}
        ranges = {source: (value, value) for source, value in asked.items() if value is not None}
        ranges |= {"bounds": task.bounds[name]} if name in task.bounds else {}
        for source, (least, most) in ranges.items():
            advice = f"The {source} of {name} would put it outside the support."
            yield Rule((least > high) | (most < low), "impossible", advice)
    advice = f"The largest magnitude must lie between {SMALLEST:g} and {LARGEST:g}: change units."
    if x is not lower:
        xp = namespace(lower, upper)
        sizes = xp.abs(xp.array([lower, upper]))
        x = xp.where(sizes < np.inf, sizes, 0.0).max(axis=0)
    yield Rule(abs(x) > LARGEST, "huge", advice)
    yield Rule((x != 0) & (x.max() < SMALLEST) & (x.min() > -SMALLEST), "tiny", advice)


def _exact_values(sample: Sample) -> Any:
    """The data, with 0 for an interval. Only a row that lacks both ends counts as missing."""
    if sample.upper is None:
        return sample.data
    lower, upper = sample.ends
    is_value = (lower == upper) | ((lower != lower) & (upper != upper))
    return namespace(lower, upper).where(is_value, lower, 0.0)


def option_rules(model: Family | Model, task: Task) -> Iterator[tuple[Any, str]]:
    """Flags for impossible options, each with what it should have been."""
    for name, constraint in model.params.items():
        low, high = constraint.low, constraint.high
        allowed = f"({low:g}, {high:g})"
        for option, values in [("fixed", task.fixed), ("init", task.init)]:
            if name in values:
                inside = (low < values[name]) & (values[name] < high)
                yield ~inside, f"{option}[{name!r}] must lie strictly inside {allowed}."
                for broken, advice in constraint.rules(values[name] + np.zeros(constraint.shape)):
                    yield broken, f"{option}[{name!r}] {advice}."
        if name in task.bounds:
            least, most = task.bounds[name]
            narrower = (low <= least) & (least < most) & (most <= high)
            yield ~narrower, f"bounds[{name!r}] must be (low, high), with low < high, in {allowed}."
            if name in task.init:
                outside = (task.init[name] < least) | (task.init[name] > most)
                yield outside, f"init[{name!r}] must lie within its bounds."


def is_valid(model: Family | Model, task: Task) -> Array:
    options = [Rule(broken, "", advice) for broken, advice in option_rules(model, task)]
    return are_kept([*data_rules(model, task), *options])
