"""Many random datasets, drawn and fitted a chunk at a time."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmle.devices import device_count

# Each block of datasets has a generator of its own, so draws do not depend on the chunks.
BLOCK_VALUES, CHUNK_VALUES = 2**16, 2**20


def streamed(
    draw: Callable[[np.random.Generator, int], Any],
    work: Callable[[Any], Any],
    count: int,
    rows: int,
    seed: np.random.SeedSequence,
    title: str,
    chunk: int | None = None,
) -> Any:
    """`work` on `count` datasets of `rows` rows. Both functions give pytrees of stacked arrays."""
    from tqdm import tqdm  # which is slow to import

    block = max(BLOCK_VALUES // rows, 1)
    # Chunks of nearly one size share a compilation.
    chunks = -(-count // (chunk or max(CHUNK_VALUES // rows, 1) * device_count()))
    cuts = [count * index // chunks for index in range(chunks + 1)]

    @functools.lru_cache(1)
    def drawn(index: int) -> Any:
        child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, index))
        return draw(np.random.default_rng(child), min(block, count - index * block))

    def piece(index: int, first: int, last: int) -> Any:
        kept = slice(max(first - index * block, 0), last - index * block)
        return jax.tree.map(lambda array: array[kept], drawn(index))

    results = None
    is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with tqdm(
        desc=title, total=count, unit="fit", leave=False, disable=not is_watched or chunks == 1
    ) as bar:
        for first, last in zip(cuts, cuts[1:], strict=False):
            pieces = [piece(i, first, last) for i in range(first // block, (last - 1) // block + 1)]
            found = work(jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces))
            if results is None:
                results = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), found)
            for whole, part in zip(*map(jax.tree.leaves, (results, found)), strict=True):
                whole[first:last] = part
            bar.update(last - first)
    return results


def seeded(seed: Any) -> np.random.SeedSequence:
    """From an integer or a NumPy generator. None draws afresh."""
    return np.random.SeedSequence(int(np.random.default_rng(seed).integers(2**63)))


def check_memory(count: int, parameters: int, rows: int) -> None:
    """Refuse work whose results, or one of whose datasets, would not fit in this machine."""
    needed = 8 * (count * (parameters**2 + 6 * parameters + 10) + 20 * rows)
    memory = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 2**36
    )
    if needed > memory:
        raise ValueError(
            f"{count:,} fits to {rows:,} rows need about {needed / 2**30:,.0f} GiB of memory, and "
            f"this machine has {memory / 2**30:,.0f}. Ask for fewer, or for smaller datasets."
        )
