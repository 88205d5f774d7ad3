"""What is fitted: a log likelihood and the ranges of its parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxmle.constraints import Constraint

Params = Mapping[str, Array]


class Model:
    """A likelihood of your own.

    Args:
        log_prob: `log_prob(params, data)`, a JAX function that gives the log likelihood of each
            observation, or one total. `params` is a dict by name; `data` is an array or a pytree.
        params: each parameter's constraint, by name: `real()`, `positive()`, `interval(a, b)`,
            `simplex(k)`, `ordered(k)` or `covariance(d)`.
        init: starting values for some or all parameters, or a JAX function of the data that
            gives them. The rest start at 0, 1 or the middle of their interval.
        sample: `sample(params, key, n)`, which draws a dataset for `fit.sample`.
        name: for summaries and plots; by default, the function's name.
    """

    has_observations = True
    """Whether values of `log_prob` are single observations, not sums of many."""

    def __init__(
        self,
        log_prob: Callable[[Params, Any], Array],
        params: Mapping[str, Constraint],
        *,
        init: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
        sample: Callable[[Params, Array, int], Any] | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(log_prob):
            raise TypeError("A Model's first argument is the function log_prob(params, data).")
        if not isinstance(params, Mapping) or not params:
            raise TypeError('A Model needs parameters by name, such as {"loc": jm.real()}.')
        for key, constraint in params.items():
            if not isinstance(constraint, Constraint):
                raise TypeError(
                    f"Parameter {key!r} needs a constraint, not {constraint!r}: "
                    "jm.real(), jm.positive() or jm.interval(low, high)."
                )
        self.log_prob = log_prob
        self.params = dict(params)
        self.init = init
        self.sample = sample
        self.name = name or getattr(log_prob, "__name__", "custom").replace("<lambda>", "custom")

    def __repr__(self) -> str:
        return f"Model({self.name}: {', '.join(self.params)})"
