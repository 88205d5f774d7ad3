"""What is fitted: a log likelihood and the ranges of its parameters."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle.constraints import Constraint
from jaxmle.data.arrays import Reader, as_leaf, as_tree
from jaxmle.data.frames import columns, is_frame, keys_of, watch
from jaxmle.data.rules import Rule, finite_values
from jaxmle.data.sample import named_leaves

Params = Mapping[str, Array]
_KEYS_READ: "weakref.WeakKeyDictionary[Model, dict[Any, Any]]" = weakref.WeakKeyDictionary()


class Model:
    """A likelihood of your own.

    Args:
        log_prob: `log_prob(params, data)`, a JAX function that gives the log likelihood of each
            observation, or one total. `params` is a dict by name; `data` is an array or a pytree,
            and a data frame arrives as a dict of its columns.
        params: each parameter's constraint, by name: `real()`, `positive()`, `interval(a, b)`,
            `simplex(k)`, `ordered(k)` or `covariance(d)`.
        init: starting values for some or all parameters, or a JAX function of the data that
            gives them. The rest start at 0, 1 or the middle of their interval.
        sample: `sample(params, key, n)`, which draws a dataset for `fit.sample`.
        name: for summaries and plots; by default, the function's name.
    """

    given: tuple[str, ...] = ()
    """Values that are never estimated, and must be passed in `fixed`."""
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

    # The rest is how the layers above treat a model's data. A NumPyro program overrides it.

    def for_data(self, data: Any) -> "Model":
        """The model to fit, for one whose parameters are known only from its data."""
        return self

    def keys_read(self, table: Any) -> list[Any] | None:
        """The keys that it looks up in a data frame or a mapping; None if it takes an array."""
        known, keys = _KEYS_READ.setdefault(self, {}), tuple(keys_of(table))
        if keys in known:
            return known[keys]

        def run(watched: Any) -> None:
            params = {name: jnp.ones(c.shape) for name, c in self.params.items()}
            self.log_prob(params, watched)
            if callable(self.init):
                self.init(watched)

        found, has_run = watch(run, table)
        if has_run:
            known[keys] = found
        return found

    def arrays(self, data: Any, read: Reader = as_leaf) -> Any:
        """The data as `log_prob` is to get it."""
        if is_frame(data) and (keys := self.keys_read(data)) is not None:
            data = columns(data, keys)
        return as_tree(data, read)

    def rules(self, data: Any) -> Iterator[Rule]:
        for what, values in named_leaves(data).items():
            yield from finite_values(values, what)

    def counted(self, data: Any) -> Any:
        """Which values of `log_prob` are observations, if not all."""
        return None

    def template(self, n: int, data: Any) -> tuple["Model", Any]:
        """The model to draw from, and what `draw` needs to know of a dataset of `n` rows."""
        return self, None

    def draw(self, params: Params, key: Array, n: Any, template: Any) -> Any:
        if self.sample is None:
            raise TypeError(f"Drawing from the {self.name} model needs jm.Model(..., sample=).")
        return self.sample(params, key, n)

    def __repr__(self) -> str:
        return f"Model({self.name}: {', '.join(self.params)})"
