"""What a family of distributions states about itself. It holds no solver."""

import abc
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxmle.constraints import Constraint
from jaxmle.data.parts import Domain
from jaxmle.data.rows import Rows
from jaxmle.data.rules import Rule, counts, within
from jaxmle.families import pieces
from jaxmle.families.intervals import log_between
from jaxmle.model import Params
from jaxmle.special import Pair
from jaxmle.special.forward import forward
from jaxmle.special.inverse import invert_tails
from jaxmle.status import Status

MeanLogProb = Callable[[Params], Array]
Region = Callable[[Params, Rows], Array]
"""Whether the parameters lie in some region, for these data."""


class Limit(NamedTuple):
    """A simpler family that this one becomes as some of its parameters run to their limits."""

    family: "Family"
    at: Mapping[str, float]
    """The parameters that run, and where to."""
    keeps: Mapping[str, str] = {}
    """The other parameters, each with its name in the simpler family."""
    fixes: Mapping[str, float] = {}
    """Parameters of the simpler family that take set values."""
    near: Region | None = None
    """For a limit that lies on an edge of the data: where a search is sure to end in it."""
    last_resort: bool = False
    """The likelihood is unbounded past this limit, so any regular maximum is preferred."""

    @property
    def extra(self) -> list[str]:
        """The simpler family's estimated parameters that this one does not have."""
        return [
            name for name in self.family.params if name not in [*self.keeps.values(), *self.fixes]
        ]

    def simplify(self, params: Mapping[str, Any], extra: Any) -> dict[str, Any]:
        """The simpler family's parameters, with the `extra` ones along a last axis."""
        kept = {simple: params[name] for name, simple in self.keeps.items() if name in params}
        values = kept | {name: np.float64(value) for name, value in self.fixes.items()}
        return values | {name: extra[..., index][()] for index, name in enumerate(self.extra)}


class Obstacle(NamedTuple):
    """A region with no maximum, in which a search is given up."""

    region: Region
    reason: str
    at: Mapping[str, float] = {}
    """The parameters that run, and where to. Fixing or bounding one removes the obstacle."""
    status: Status = Status.NO_MAXIMUM
    needs: Callable[[Rows], Any] = lambda rows: True
    """Whether the data allow it at all. This is asked once, and `region` at every step."""


class Family(abc.ABC):
    """A distribution of one variable, with independent observations and scalar parameters.

    A subclass needs `name`, `params` and `log_prob`. The rest is optional. Methods are JAX
    functions that broadcast their arguments, but for `rules` and `sample`.
    """

    name: str
    params: Mapping[str, Constraint]
    given: tuple[str, ...] = ()
    """Values that are never estimated, and must be passed in `fixed`."""
    support: tuple[float, float] = (-math.inf, math.inf)
    """The range of the values that some parameters allow."""
    open_support: ClassVar[bool] = False
    """Whether a value on an end of `support` cannot be fitted."""
    discrete: bool = False
    period: float | None = None
    """For values on a circle, the length of one turn."""
    closed_form: ClassVar[bool] = False
    """Whether `estimate` is the maximum itself."""
    regular: ClassVar[bool] = False
    """Whether `endings` holds every way to miss a maximum. If not, the engine probes for others."""
    scouted: ClassVar[bool] = False
    """Whether to start a search on very many values from the maximum for a sample of them."""
    endings: Sequence[Limit | Obstacle] = ()
    """How else a search can end. A stored fit refers to these by position, so only append."""
    special_cases: tuple[str, ...] = ()
    """The built-in families that this one equals at some parameters inside their ranges."""
    smoothed_log_prob: Callable[[Params, Array, Array], Array] | None = None
    """For a density with a kink: `log_prob` with the kink rounded over a relative width."""

    @abc.abstractmethod
    def log_prob(self, params: Params, x: Array) -> Array:
        """The log density or mass of each value, which lies within `ends`."""

    def log_tails(self, params: Params, x: Array) -> Pair:
        """The log cdf and the log survival function of each value, which lies within `ends`."""
        raise NotImplementedError(
            f"The {self.name} family needs a log_tails method for its cdf, quantiles and samples, "
            "and for censored or truncated data."
        )

    def logpdf(self, x: Any, **params: Any) -> Any:
        """The log density or mass at any x, for use in a likelihood of your own."""
        return pieces.evaluate(self, pieces.density, x, params)

    def logcdf(self, x: Any, **params: Any) -> Any:
        return pieces.evaluate(self, pieces.lower_tail, x, params)

    def logsf(self, x: Any, **params: Any) -> Any:
        return pieces.evaluate(self, pieces.upper_tail, x, params)

    def log_between(self, params: Params, lower: Array, upper: Array | None) -> Array:
        """log P(lower < X <= upper), for vectors of ends. An `upper` of None is open."""
        return forward(functools.partial(log_between, self), self.params, params, lower, upper)

    def support_given(self, fixed: Params) -> tuple[Any, Any]:
        """`support`, where the `given` values narrow it."""
        return self.support

    def ends(self, params: Params) -> tuple[Any, Any]:
        """The support under these parameters."""
        return self.support_given(params)

    def fold(self, params: Params, x: Array) -> Array:
        """On a circle, the value within `ends` that is the same point as x."""
        return x

    def quantile(self, params: Params, q: Array) -> Array:
        """The least value whose cdf reaches q, for 0 < q < 1."""
        return invert_tails(
            lambda x: self.log_tails(params, x),
            None if self.discrete else lambda x: self.log_prob(params, x),
            self.ends(params),
            q,
        )

    def sample(self, params: Mapping[str, Any], rng: np.random.Generator, shape: Any) -> Any:
        """Draws by NumPy, with the parameters broadcast to `shape`. None takes random quantiles."""
        return None

    def estimate(self, rows: Rows, known: Params) -> Params:
        """Good values for the parameters, given the `known` ones, scalar or per row.

        A value lies on a limit, such as 0 or infinity, only when the data drive it there.
        """
        return {}

    def starts(self, rows: Rows, known: Params) -> Sequence[Params]:
        """Where to search from: override it if there may be several maxima."""
        return [self.estimate(rows, known)]

    def starts_in_limits(self, rows: Rows, known: Params) -> Sequence[Params]:
        """For profiles: a start deep in each limit that may hold a maximum of its own."""
        return []

    def rules(self, x: Any, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        """What the data must satisfy, in operations that suit both NumPy and JAX arrays."""
        yield from within(x, *self.support, self.open_support, self.name)
        if self.discrete:
            yield from counts(x)

    def given_rules(self, fixed: Mapping[str, Any]) -> Iterator[Rule]:
        """What those of the `given` values that are in `fixed` must satisfy."""
        yield from ()

    def reduce(self, rows: Rows, fixed: Params) -> MeanLogProb:
        """The mean log likelihood, for scalar parameters.

        Override it to compute sufficient statistics once, outside the optimiser's loop.
        """
        return self.row_by_row(rows)

    def reduce_survivors(self, rows: Rows) -> MeanLogProb | None:
        """Like `reduce`, for the mean log survival function of values inside the support."""
        return None

    def row_by_row(self, rows: Rows) -> MeanLogProb:
        return lambda params: rows.mean(self.log_prob(params, rows.x))

    def edges(self, x: Any) -> Mapping[str, tuple[Any, Any]]:
        """Where a parameter is an end of the support: the (low, high) that each value allows it."""
        return {}

    def units(self, params: Params) -> Params:
        """The size of a large move in each parameter, where it is not one e-fold of its range."""
        return {}

    def variances(self, params: Params, rows: Rows) -> Params | None:
        """The variances of the estimates, where the Hessian does not give them."""
        return None

    def cutoff_factors(self, n: Any, free: Sequence[str]) -> Mapping[str, Any]:
        """For a parameter whose profile deviance is not chi-square at n values: its multiple."""
        return {}

    def canonical(self, params: Params) -> Params:
        """Of parameters that give one distribution, those to report."""
        return params

    def check_tails(self, params: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise `ValueError` for NumPy parameters under which the tails would take too long."""

    @property
    def holds_low_end(self) -> bool:
        """Whether the lower end of the support has a probability of its own."""
        return self.discrete

    @property
    def abrupt(self) -> bool:
        """Whether the density jumps to zero at an end that moves with the parameters."""
        return bool(self.edges(1.0))

    @property
    def kinks(self) -> tuple[str, ...]:
        """The parameters in which the likelihood has a kink or a cliff where they meet a value."""
        return tuple(self.edges(1.0))

    @property
    def rounded(self) -> "Family | None":
        """If it is abrupt or has a kink: a smooth family that tends to this one."""
        from jaxmle.families.rounded import Rounded  # which is a Family itself

        return Rounded(self) if self.abrupt or self.smoothed_log_prob is not None else None

    def domain(self, fixed: Params) -> Domain:
        low, high = self.support_given(fixed)
        return Domain(self.name, low, high, self.discrete, self.holds_low_end, self.period)

    @property
    def extras(self) -> int:
        """The most `extra` parameters that a limit has."""
        return max((len(end.extra) for end in self.endings if isinstance(end, Limit)), default=0)

    def __repr__(self) -> str:
        return f"Family({self.name}: {', '.join(self.params)})"

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other) or vars(self).keys() != vars(other).keys():
            return False
        pairs = ((value, vars(other)[name]) for name, value in vars(self).items())
        return all(a is b or np.array_equal(a, b) for a, b in pairs)

    def __hash__(self) -> int:
        return hash(type(self))
