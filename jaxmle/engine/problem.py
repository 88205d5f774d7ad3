"""What the engine is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxmle.constraints import Limits
from jaxmle.engine.evidence import Evidence


class Problem(NamedTuple):
    """One dataset's likelihood, as a function of a flat vector `theta` of natural parameters."""

    loss: Callable[[Array], Array]
    """Minus the mean log likelihood."""
    start: Array
    """As posed, a row for each search. The loop is given one at a time."""
    limits: Limits
    unit: Callable[[Array], Array]
    """The size of a large move in each parameter, at `theta`."""
    size: Array
    """The number of observations, which sets the size of a standard error."""
    regular: bool
    """Known to be identified, with no way to climb for ever in an unbounded parameter."""
    true_units: bool = False
    """Whether `unit` is known to be the scale on which the distribution changes."""
    smoothed: Callable[[Array, Array], Array] | None = None
    """For a loss with kinks: the loss at `theta`, with each kink rounded over a relative width."""
    is_futile: Callable[[Any], Array] | None = None
    """From a view: is a search that has taken long creeping on with no maximum ahead?"""
    ending: Callable[[Any, Array], Array] | None = None
    """A code above 0 where the search should stop short, from the arguments of `Ending.reached`."""
    in_turn: bool = False
    """Whether the loss must not be put under `vmap`: see `hazards.calls_lapack`."""


class Posed(NamedTuple):
    """A problem, and what it takes to report on its solution."""

    problem: Problem
    n_obs: Array
    valid: Array
    evidence: Evidence | None = None
    """For a family."""
    edges: Limits | None = None
    """The limits that the data set. An estimate on one is an ordinary maximum."""
    variances: Callable[[Array], Array | None] = lambda _: None
    scores: Callable[[Array], Array] | None = None
    """For a custom model: the mean outer product of the rows' scores."""
