"""What a family of distributions states about itself. It holds no solver."""

import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxmle.constraints import Constraint
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule
from jaxmle.model import Params

MeanLogProb = Callable[[Params], Array]


class Family(abc.ABC):
    """A distribution of one variable, with independent observations and scalar parameters."""

    name: ClassVar[str]
    params: ClassVar[Mapping[str, Constraint]]
    given: ClassVar[tuple[str, ...]] = ()
    """Values that are never estimated, and must be passed in `fixed`."""
    discrete: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False
    """Whether `estimate` is the maximum itself."""
    smoothed_log_prob: Callable[[Params, Array, Array], Array] | None = None
    """For a density with a kink: `log_prob` with the kink rounded over a relative width."""

    @abc.abstractmethod
    def log_prob(self, params: Params, x: Array) -> Array:
        """The log density or mass of each value, which must be in the support."""

    @abc.abstractmethod
    def estimate(self, rows: Rows, known: Params) -> Params:
        """Good values for the parameters, given the `known` ones, scalar or per row.

        A value lies on a limit, such as 0 or infinity, only when the data drive it there.
        """

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        """The support, in operations that suit both NumPy and JAX arrays."""
        yield from ()

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        """The mean log likelihood, for scalar parameters.

        Override it to compute sufficient statistics once, outside the optimiser's loop.
        """
        return self.row_by_row(rows)

    def row_by_row(self, rows: Rows) -> MeanLogProb:
        return lambda params: rows.mean(self.log_prob(params, rows.x))

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        """Where the support moves with a parameter: the (low, high) that each value allows it."""
        return {}

    def units(self, params: Params) -> Params:
        """The size of a large move in each parameter, where it is not one e-fold of its range."""
        return {}

    def variances(self, params: Params, rows: Rows) -> Params | None:
        """The variances of the estimates, where the Hessian does not give them."""
        return None

    def __repr__(self) -> str:
        return f"Family({self.name}: {', '.join(self.params)})"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))


def positive_values(x: Any, name: str) -> Iterator[Rule]:
    yield Rule(x < 0, "negative", f"The {name} family needs positive values.")
    yield Rule(
        x < np.finfo(float).tiny,
        "zero",
        f"The {name} density at 0 is infinite for every shape below 1, so there is no maximum. "
        "A zero that stands for 'below a detection limit' is left-censored: model it as such, "
        "or fit the positive values alone.",
    )


def counts(x: Any, what: str = "data") -> Iterator[Rule]:
    yield Rule(x < 0, "negative", "Counts cannot be negative.", what)
    yield Rule(x != x.round(), "fractional", "Counts must be whole numbers.", what)
