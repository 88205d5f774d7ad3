"""Branches that stay branches under `vmap`, which would otherwise run both sides."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def in_any_dataset(flag: Array) -> Array:
    """`flag`, or under `vmap` whether it is true for any dataset.

    As a condition it keeps a batched loop to one step count, and lets a batch skip a branch.
    """
    return flag


@in_any_dataset.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return in_any_dataset(jnp.any(flags)), False
