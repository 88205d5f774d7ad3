"""A NumPyro program as a model."""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.util import compute_log_probs

from jaxmle.data.arrays import Reader, as_filled_leaf, as_leaf, as_mapped_leaf, as_tree, is_traced
from jaxmle.data.frames import columns, is_frame, keys_of
from jaxmle.data.rules import Rule
from jaxmle.data.sample import Sample
from jaxmle.engine.compiled import SOLVERS_KEPT
from jaxmle.errors import DataError, listed
from jaxmle.interop import sites, supports
from jaxmle.model import Model, Params
from jaxmle.precision import arithmetic


class Program(Model):
    """It has no parameters until it meets data, whose shapes they may follow."""

    def __init__(self, program: Callable[..., Any]) -> None:
        self.program, self.params = program, {}
        self.name = getattr(program, "__name__", "program").replace("<lambda>", "program")

    def for_data(self, data: Any) -> Model:
        read = functools.partial(as_mapped_leaf, read=functools.partial(as_filled_leaf, []))
        constants, arrays = self._split(data, read)
        leaves, structure = jax.tree.flatten(arrays)
        kinds = tuple((a.shape, a.dtype.kind) for a in leaves)
        return _bound(self.program, tuple(constants.items()), structure, kinds)

    def keys_read(self, table: Any) -> list[Any]:
        arguments = inspect.signature(self.program).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in arguments.values())
        return [key for key in keys_of(table) if key in arguments or takes_any]

    def template(self, n: int, data: Any) -> tuple[Model, Any]:
        """An argument that `data` leaves out is an outcome, unless it has a default but None."""
        constants, arrays = self._split({} if data is None else data, complete=False)
        blanks = {
            name: np.zeros(n)
            for name, each in inspect.signature(self.program).parameters.items()
            if name not in constants | arrays
            and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            and (each.default is None or each.default is each.empty)
        }

        def shaped(data: dict[str, Any]) -> dict[str, Array]:
            found = sites.observed(sites.trace(self.program, {}, constants | data)).values()
            return {
                name: site["fn"].expand(site["fn"].batch_shape or (n,)).sample(jax.random.key(0))
                for site in found
                for name in blanks
                if site["value"] is data[name]
            }

        with arithmetic():
            outcomes = jax.eval_shape(shaped, arrays | blanks)
        if lacking := [name for name in blanks if name not in outcomes]:
            raise TypeError(
                f"No site observes {listed(lacking)} as it is, so it cannot be drawn. Pass it in "
                f"data={{{lacking[0]!r}: ...}}."
            )
        arrays |= {name: np.zeros(kind.shape, kind.dtype) for name, kind in outcomes.items()}
        return self.for_data(constants | arrays).template(n, arrays)

    def _split(
        self, data: Any, read: Reader = as_leaf, complete: bool = True
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that are compiled in, such as a plate's size, and the arrays."""
        if is_frame(data):
            data = columns(data, self.keys_read(data))
        if not isinstance(data, Mapping):
            raise TypeError(
                'A program\'s data holds its keyword arguments, as in {"x": x}, not a '
                f"{type(data).__name__}."
            )
        if complete:
            inspect.signature(self.program).bind(**data)
        constants = {k: v for k, v in data.items() if isinstance(v, numbers.Integral | str | None)}
        arrays = as_tree({k: v for k, v in data.items() if k not in constants}, read)
        if complete and not arrays:
            raise DataError("The data is empty. A program must take its data as arguments.")
        return constants, arrays


class BoundProgram(Program):
    """With the parameters that one shape of data gives it."""

    def __init__(self, program: Any, constants: Any, structure: Any, kinds: Any) -> None:
        super().__init__(program)
        self.constants, self.structure, self.kinds = dict(constants), structure, kinds
        self.run = functools.partial(program, **self.constants)
        types = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}
        shapes = [jax.ShapeDtypeStruct(shape, types[kind]) for shape, kind in kinds]
        with arithmetic():
            self.sites = sites.survey(self.run, structure.unflatten(shapes))
        self.params, self.log_prob, self.init = self.sites.params, self._log_prob, self._init
        self._flaws = jax.jit(self._find_flaws)

    def __reduce__(self) -> tuple[Any, ...]:
        shapes = self.structure.unflatten(range(len(self.kinds)))
        return _restored, (self.program, self.constants, shapes, self.kinds)

    def for_data(self, data: Any) -> Model:
        return self

    def arrays(self, data: Any, read: Reader = as_leaf) -> Any:
        if isinstance(data, Mapping):
            data = {**self.constants, **data}
        constants, arrays = self._split(data, read)
        if changed := [k for k, value in constants.items() if self.constants.get(k) != value]:
            raise DataError(
                f"{listed(changed)} must be the same for every dataset, since a whole number or "
                "text is compiled in. Take a size from an array's length, or pass an array."
            )
        return arrays

    def _log_prob(self, params: Params, data: Any) -> Array:
        logs, trace = compute_log_probs(self.run, (), data, dict(params), sum_log_prob=False)
        terms = [
            logs[name]
            if sites.is_factor(site)
            else jnp.where(supports.is_outside(site["fn"], site["value"]), -jnp.inf, logs[name])
            for name, site in sites.observed(trace).items()
        ]
        return _by_row(terms)

    def _init(self, data: Any) -> dict[str, Array]:
        trace = sites.trace(self.run, {}, data)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "param"}

    def counted(self, data: Any) -> Any:
        trace = sites.observed(sites.trace(self.run, {}, data)).values()
        masks = [supports.mask_of(site["fn"]) for site in trace]
        if any(mask is None for mask in masks):
            return None
        shapes = (jax.eval_shape(site["fn"].log_prob, site["value"]).shape for site in trace)
        found = _by_row(list(map(jnp.broadcast_to, masks, shapes)))
        return found > 0 if found.ndim else None

    def rules(self, data: Any) -> Iterator[Rule]:
        with arithmetic():
            shown, outside = self._flaws(data)
        if not is_traced((shown, outside)):
            shown, outside = jax.tree.map(np.asarray, (shown, outside))
        yield from super().rules(data | shown)
        for name, (broken, values) in outside.items():
            advice = "It lies outside the support of the site's distribution."
            yield Rule(broken, "impossible", advice, f"site {name!r}", values)

    def _find_flaws(self, data: Any) -> tuple[dict[str, Array], dict[str, Any]]:
        """Outcomes with what their masks hide set to 0, and each site's impossible values."""
        shown, outside = dict[str, Array](), {}
        for name, site in sites.observed(sites.trace(self.run, {}, data)).items():
            law, value, argument = site["fn"], jnp.asarray(site["value"]), self.sites.observed[name]
            if argument and (mask := supports.mask_of(law)) is not None:
                mask = mask.reshape(mask.shape + (1,) * law.event_dim)
                shown[argument] = jnp.where(mask, value, shown.get(argument, 0))
            if name in self.sites.checkable:
                firsts = value[(..., *[0] * law.event_dim)]
                outside[name] = supports.is_outside(law, value), firsts
        return shown, outside

    def template(self, n: int, data: Any) -> tuple[Model, Any]:
        if self.sites.undrawable:
            raise TypeError(f"Datasets cannot be drawn from {self.name}: {self.sites.undrawable}.")
        outcomes = self.sites.observed.values()
        given = self._split({} if data is None else data, complete=False)[1]
        zeros = [np.zeros(shape, kind + "8" if kind != "b" else bool) for shape, kind in self.kinds]
        data = self.structure.unflatten(zeros) | given
        length = Sample({name: data[name] for name in outcomes}, None, {}).length
        if n == length:
            return self, data
        if any(np.shape(a)[:1] == (length,) for k, a in data.items() if k not in outcomes):
            raise ValueError(f"n must be {length:,}, the number of rows of the covariates.")
        resized = {k: np.zeros((n, *data[k].shape[1:]), data[k].dtype) for k in outcomes}
        return self, data | resized

    def draw(self, params: Params, key: Array, n: Any, template: Any) -> Any:
        """Each outcome in turn, since a later one may depend on it."""
        data = jax.tree.map(jnp.asarray, template)
        for index, (name, argument) in enumerate(self.sites.observed.items()):
            law, before = sites.trace(self.run, params, data)[name]["fn"], data[argument]
            shape, mask = before.shape[: before.ndim - law.event_dim], supports.mask_of(law)
            drawn = law.expand(shape).sample(jax.random.fold_in(key, index)).astype(before.dtype)
            if mask is not None:
                drawn = jnp.where(mask.reshape(mask.shape + (1,) * law.event_dim), drawn, before)
            data = data | {argument: drawn}
        return data


def _by_row(terms: list[Array]) -> Array:
    """Their sum for each row if they share a first axis, and otherwise in all."""
    if len({term.shape[:1] for term in terms}) > 1:
        return sum((term.sum() for term in terms), jnp.zeros(()))
    return sum((term.sum(axis=range(1, term.ndim)) for term in terms), jnp.zeros(()))


_bound = functools.lru_cache(SOLVERS_KEPT)(BoundProgram)


def _restored(program: Any, constants: dict[str, Any], shapes: Any, kinds: Any) -> Model:
    return _bound(program, tuple(constants.items()), jax.tree.structure(shapes), kinds)
