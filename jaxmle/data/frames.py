"""Data frames and groups of pandas and polars, which are known by their shape, not imported."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp

from jaxmle.data.arrays import as_filled_leaf, as_tree
from jaxmle.errors import DataError, require_known
from jaxmle.precision import arithmetic


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def is_grouped(data: Any) -> bool:
    return type(data).__name__.endswith(("GroupBy", "Resampler"))


def groups(grouped: Any) -> dict[Any, Any]:
    """By label. A label of one part is that part, though polars wraps it."""
    return {k[0] if isinstance(k, tuple) and len(k) == 1 else k: group for k, group in grouped}


def keys_of(table: Any) -> list[Any]:
    return list(table.columns if is_frame(table) else table)


def require_one_order(*things: Any) -> None:
    """Rows are matched by position, which is in doubt if pandas indexes say otherwise."""
    flat = (
        each for thing in things for each in (thing.values() if type(thing) is dict else [thing])
    )
    indexes = [each.index for each in flat if hasattr(each, "iloc")]
    for index in indexes[1:]:
        if (
            not index.equals(indexes[0])
            and len(index) == len(indexes[0])
            and set(index) == set(indexes[0])
        ):
            raise DataError(
                "Two pandas inputs have the same index in different orders. Align them, as "
                "a.reindex(b.index) does, or pass to_numpy() to match their rows by position."
            )


def columns(frame: Any, names: list[Any]) -> dict[Any, Any]:
    for name in names:
        if name not in frame.columns:
            require_known(name, list(map(str, frame.columns)), "column")
    return {name: frame[name] for name in names}


def watch(function: Callable[[Any], Any], table: Any) -> tuple[list[Any] | None, bool]:
    """The keys that a JAX function looks up in a table, or None, and whether it ran to its end.

    Text, dates and gaps in the other columns of a frame then do no harm.
    """
    watched = _Watched(table)
    try:
        with arithmetic():
            jax.eval_shape(lambda: function(watched))
    except DataError:
        if watched.asked:
            raise
    except Exception:  # it wants an array; or it has a fault, which the fit will meet and raise
        pass
    else:
        return keys_of(table) if watched.is_flattened else list(watched.asked) or None, True
    return list(watched.asked) or None, False


class _Watched(Mapping[Any, Any]):
    def __init__(self, table: Any) -> None:
        self.table, self.asked, self.is_flattened = table, dict[Any, None](), False

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list):
            self.asked[key[0]] = None
            raise DataError(
                "log_prob gets a data frame as a dict of columns. For a matrix, pass a dict, as in "
                f'{{"X": frame[{key}], "y": frame["y"]}}.'
            )
        if isinstance(key, str) or key in self:
            self.asked[key] = None
        if key not in self:
            raise KeyError(key)
        return self.standing_for(key)

    def __getattr__(self, name: str) -> Any:
        if name in self and is_frame(self.table):
            self.asked[name] = None
            raise DataError(f"log_prob gets a data frame as a dict: write data[{name!r}].")
        raise AttributeError(name)

    def standing_for(self, key: Any) -> Any:
        [tree] = as_tree({key: self.table[key]}, functools.partial(as_filled_leaf, [])).values()
        return jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), tree)

    def flattened(self) -> tuple[list[Any], tuple[Any, ...]]:
        self.is_flattened = True
        return list(map(self.standing_for, self)), tuple(self)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default

    def __contains__(self, key: Any) -> bool:
        return key in keys_of(self.table)

    def __iter__(self) -> Iterator[Any]:
        return iter(keys_of(self.table))

    def __len__(self) -> int:
        return len(keys_of(self.table))


# A function under its own `jit` takes every column, unseen.
jax.tree_util.register_pytree_node(
    _Watched,
    _Watched.flattened,
    lambda keys, values: cast(_Watched, dict(zip(keys, values, strict=True))),
)
