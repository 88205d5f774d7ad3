"""A NumPyro distribution class as a model of independent draws from it."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from jaxmle.data.arrays import Reader, as_array, as_leaf, is_traced
from jaxmle.data.rules import Rule
from jaxmle.engine.compiled import SOLVERS_KEPT
from jaxmle.interop import supports
from jaxmle.model import Model, Params
from jaxmle.precision import arithmetic

MOST_CATEGORIES = 10_000


class DistributionModel(Model):
    """Its parameters are the class's arguments. The length of a vector comes from the data."""

    def __init__(self, kind: Any, width: int | None = None) -> None:
        if isinstance(kind, dist.Distribution):
            raise TypeError(f"Pass the class, dist.{type(kind).__name__}, not an instance of it.")
        self.name, self.width = kind.__name__, width
        self.kind: Any = (
            kind if isinstance(kind, type) else getattr(dist, self.name + "Probs", None)
        )
        ranges = _arguments(self.kind, self.name)
        self.given = tuple(name for name, support in ranges.items() if support.is_discrete)
        self.log_prob, self.sample, self.init, self.params = self._log_prob, self._sample, None, {}
        if width is not None or not any(support.event_dim for support in ranges.values()):
            self.params = {
                name: supports.constraint_of(support, (width or 0,) * support.event_dim)
                for name, support in ranges.items()
                if name not in self.given
            }
        self.original = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_width, (self.original, self.width)

    def for_data(self, data: Any) -> Model:
        if self.params:
            return _of_width(self.original, self.width)
        x = as_array(data, "data")
        if self.kind in (dist.CategoricalProbs, dist.CategoricalLogits):
            return _of_width(self.original, int(np.clip(np.nanmax(x) + 1, 2, MOST_CATEGORIES)))
        if x.ndim < 2:
            raise ValueError(f"{self.name} needs a row for each observation, not shape {x.shape}.")
        return _of_width(self.original, x.shape[-1])

    def arrays(self, data: Any, read: Reader = as_leaf) -> Any:
        return read(data, "data")

    def keys_read(self, table: Any) -> None:
        return None

    def template(self, n: int, data: Any) -> tuple[Model, Any]:
        return (self if data is None else self.for_data(data)), None

    def rules(self, data: Any) -> Iterator[Rule]:
        yield from super().rules(data)
        support = self.kind.support
        if isinstance(support, constraints.Constraint) and not constraints.is_dependent(support):
            with arithmetic():
                broken = ~jnp.asarray(support(data))
            firsts = data[(..., *[0] * support.event_dim)]
            advice = f"The support of {self.name} is {support}."
            yield Rule(
                broken if is_traced(broken) else np.asarray(broken),
                "impossible",
                advice,
                "data",
                firsts,
            )

    def _log_prob(self, params: Params, x: Array) -> Array:
        law, x = self.kind(**params, validate_args=False), x.astype(float)
        logs = law.log_prob(x.astype(int) if law.support.is_discrete else x)
        return jnp.where(supports.is_outside(law, x), -jnp.inf, logs)

    def _sample(self, params: Params, key: Array, n: int) -> Array:
        given = {name: jnp.asarray(params[name], int) for name in self.given}
        return self.kind(**{**params, **given}).sample(key, tuple(np.atleast_1d(n).tolist()))


@functools.lru_cache(SOLVERS_KEPT)
def _of_width(kind: Any, width: int | None) -> Model:
    return DistributionModel(kind, width)


def _arguments(kind: Any, name: str) -> dict[str, Any]:
    """Each argument's support. Of alternatives, which default to None, the first is taken."""
    ranges = getattr(kind, "arg_constraints", None)
    if not isinstance(ranges, dict) or not ranges:
        raise TypeError(f"{name} does not state its parameters. Write a program that uses it.")
    arguments = inspect.signature(kind.__init__).parameters
    spare = [key for key, each in arguments.items() if key in ranges and each.default is None][1:]
    found = {key: ranges[key] for key in arguments if key in ranges and key not in spare}
    needed = [key for key, each in arguments.items() if each.default is each.empty][1:]
    if any(map(constraints.is_dependent, found.values())) or set(needed) - found.keys():
        raise TypeError(
            f"The arguments of {name} are not free parameters, each with a range of its own. Use a "
            "built-in family, or write a program that uses it."
        )
    return found
