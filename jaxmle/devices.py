"""Work spread over cores, or over a mesh of devices, which may belong to several processes.

Every process makes the same call with the same data, and gets the whole result.
"""

import contextlib
import contextvars
import functools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmle.precision import is_transformed

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads = functools.cache(ThreadPoolExecutor)
AXIS = "devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()
_MESH = contextvars.ContextVar[Mesh | None]("mesh", default=None)


def map_on_cores(
    function: Callable[[Any], Any], items: Iterable[Any], most: int = CORES
) -> Iterator[Any]:
    """`map`, by a thread for each core, on the caller's default device. Calls must not nest."""
    device = jax.default_device.value

    def on_device(item: Any) -> Any:
        with jax.default_device(device):
            return function(item)

    return _threads(min(most, CORES), "jaxmle").map(on_device, items)


@contextlib.contextmanager
def spread_over(mesh: Mesh | None) -> Iterator[None]:
    """Fits in this block use all devices of the mesh, whatever its axes. None changes nothing."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError("mesh must be a jax.sharding.Mesh, such as Mesh(jax.devices(), 'data').")
    if mesh is not None and is_transformed():
        raise TypeError("mesh= works outside jax.jit, jax.vmap and jax.grad.")
    token = _MESH.set(current_mesh() if mesh is None else Mesh(mesh.devices.ravel(), AXIS))
    try:
        yield
    finally:
        _MESH.reset(token)


def current_mesh() -> Mesh | None:
    return _MESH.get()


def device_count() -> int:
    mesh = current_mesh()
    return 1 if mesh is None else mesh.size


def placed(mesh: Mesh, array: Any) -> Any:
    """Split over the mesh by its first axis, whose last entry is repeated to make equal shares."""
    if not np.ndim(array) or not array.size:
        return array
    places = np.arange(len(array) + -len(array) % mesh.size)
    return jax.make_array_from_callback(
        (len(places), *array.shape[1:]),
        NamedSharding(mesh, SPLIT),
        lambda index: array.take(places[index[0]], axis=0, mode="clip"),  # type: ignore[index]
    )


def gathered(mesh: Mesh, tree: Any) -> Any:
    """With every array whole in this process."""
    if not mesh.is_multi_process:
        return tree
    return jax.jit(_same, out_shardings=NamedSharding(mesh, WHOLE))(tree)


def _same(tree: Any) -> Any:
    return tree


def require_same_in_each_process(mesh: Mesh, tree: Any) -> None:
    """Each process supplies its own devices' share, so unequal data would be mixed silently."""
    if not mesh.is_multi_process:
        return
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    checksums = gathered(mesh, placed(mesh, np.full(mesh.size, checksum, np.uint32)))
    if np.any(np.asarray(checksums) != checksum):
        raise ValueError(
            "Every process of the mesh must pass the same data, options and seed, but they differ. "
            "Pass all of the data in each, and a seed that is not None."
        )
