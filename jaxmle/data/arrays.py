"""Numbers as users hold them, turned into float64 arrays. Missing values become NaN."""

import datetime
import numbers
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle.data.rules import Rule, enforce
from jaxmle.errors import DataError

# pandas is optional, so its markers are known by name.
MISSING_MARKERS = ("NoneType", "NAType", "MaskedConstant")
Reader = Callable[[Any, str], Any]
_TIMES = (
    "Convert them to numbers in a unit of your choice, as in "
    "(end - start) / np.timedelta64(1, 'D')."
)
_TEXT = (
    "Convert text to numbers first, as pandas.to_numeric does, or categories to codes, as "
    "pandas.factorize does. Mark what is missing as NaN."
)
_TIME_TYPES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
_COMPLEX = "Fit the real part, or the modulus."


def is_traced(tree: Any) -> bool:
    """Does this hold a value that belongs to the caller's `jit`, `vmap` or `grad`?"""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: Any) -> Any:
    """NumPy, or if any of these holds a JAX array, `jax.numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def as_array(values: Any, what: str, keep_integers: bool = False) -> Any:
    """`values` as float64, or as int64 and bool if they may be indices and masks.

    The result may share memory with `values`.
    """
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    if isinstance(values, jax.core.Tracer):
        array: Any = values
    else:
        array = _concrete(values, what)
    kind = array.dtype.kind
    if kind == "c":
        raise DataError(f"Found complex values in the {what}. {_COMPLEX}")
    if keep_integers and kind in "biu":
        return array if kind == "b" else array.astype(np.int64, copy=False)
    if kind in "iu" and array.dtype.itemsize == 8 and isinstance(array, np.ndarray):
        _refuse_lossy(array, what)
    return array.astype(np.float64, copy=False)


def as_vector(values: Any, what: str) -> Any:
    """One value per observation, from a vector, a single column or a single number."""
    array = as_array(values, what)
    if array.ndim > 2 or array.shape[1:] not in [(), (1,)]:
        raise DataError(
            f"The {what} must be one value per observation, but the shape is {array.shape}. "
            "Select one column, or use fit_many to fit each row as a dataset."
        )
    return array.reshape(-1)


def as_leaf(values: Any, what: str) -> Any:
    return as_array(values, what, keep_integers=True)


def as_mapped_leaf(values: Any, what: str, read: Reader = as_leaf) -> Any:
    """A mapped file is left unread."""
    return values if isinstance(values, np.memmap) else read(values, what)


def as_filled_leaf(gaps: list[np.ndarray], values: Any, what: str) -> Any:
    """Indices and masks cannot hold NaN, so their missing rows are filled, and added to `gaps`."""
    array, own = as_leaf(values, what), getattr(values, "dtype", None)
    kind = str(own).lower()  # as NumPy, pandas and polars all spell it
    if array.dtype.kind != "f" or not array.ndim or not kind.startswith(("int", "uint", "bool")):
        return array
    gaps.append(np.isnan(array).reshape(len(array), -1).any(axis=1))
    return np.nan_to_num(array).astype(bool if kind.startswith("bool") else np.int64)


def as_tree(data: Any, read: Reader = as_leaf) -> Any:
    """A custom model's data: an array, or a pytree of them. A sequence of numbers is an array."""

    def is_array(node: Any) -> bool:
        if type(node) not in (list, tuple):
            return False
        if isinstance(node, list) and all(isinstance(item, list) for item in node):
            return True
        return not any(isinstance(item, Mapping) or np.ndim(item) for item in node[:1] + node[-1:])

    return jax.tree.map_with_path(
        lambda path, leaf: read(leaf, "data" + jax.tree_util.keystr(path)), data, is_leaf=is_array
    )


def _concrete(values: Any, what: str) -> Any:
    if isinstance(values, Mapping | Set | Iterator) or values is None:
        raise DataError(f"The {what} must be an array or a list, not {type(values).__name__}.")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        numeric = values.dtype.kind in "biuf"
        values = np.ma.filled(values.astype(float if numeric else object), np.nan)
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except ValueError as error:
        raise DataError(
            f"The {what} has rows of unequal lengths. Use fit_many to fit several datasets."
        ) from error
    if array.dtype.kind in "mM":
        raise DataError(f"Found dates or durations in the {what}. {_TIMES}")
    if array.dtype.kind == "c":
        imaginary = array.imag != 0
        enforce([Rule(imaginary | ~imaginary.any(), "complex", _COMPLEX, what)], {what: array})
    if array.dtype.kind in "OSUT" or array.dtype.names:
        return _from_objects(np.asarray(values, dtype=object), what)
    return array


def _from_objects(items: np.ndarray, what: str) -> np.ndarray:
    kinds = set(map(type, items.flat))

    def each(test: Callable[[type], bool]) -> np.ndarray:
        passing = set(filter(test, kinds))
        if len(passing) in (0, len(kinds)):
            return np.full(items.shape, bool(passing))
        return np.reshape([type(item) in passing for item in items.flat], items.shape)

    def are(*bases: Any) -> np.ndarray:
        return each(lambda kind: issubclass(kind, bases))

    if are(*_TIME_TYPES).any() or any(kind.__name__ == "Period" for kind in kinds):
        raise DataError(f"Found dates or durations in the {what}. {_TIMES}")
    missing = each(lambda kind: kind.__name__ in MISSING_MARKERS)
    text, imaginary = are(str, bytes), are(complex, np.complexfloating)
    number = are(numbers.Number, np.bool_, jax.Array)
    rules = [
        Rule(text, "text", _TEXT, what),
        Rule(imaginary, "complex", _COMPLEX, what),
        Rule(~(missing | number), "non-numeric", "Convert them to numbers first.", what),
    ]
    enforce(rules, {what: items})
    if items.size and are(numbers.Integral, np.bool_).all():
        whole = np.array(items.tolist())  # they may be indices or a mask
        if whole.dtype.kind in "biu":
            return whole
    try:
        return np.where(missing, np.nan, items).astype(np.float64)
    except OverflowError as error:
        raise DataError(f"Found an integer too large for float64 in the {what}.") from error


def _refuse_lossy(integers: np.ndarray, what: str) -> None:
    """Past 2^53 float64 rounds integers, which matters when they lie close together."""
    if integers.size:
        least, most = int(integers.min()), int(integers.max())
        size = max(most, -least)
        if size > 2**53 and 0 < most - least < 1e6 * np.spacing(float(size)):
            raise DataError(
                f"The {what} holds integers near {size:.3g} that differ by too little for float64 "
                "to tell them apart. Subtract an offset first."
            )
