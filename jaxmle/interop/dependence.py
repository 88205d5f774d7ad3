"""Which inputs each output of a JAX function is computed from."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.core import Var


def sources(
    function: Callable[[Any], Mapping[Any, Any]], inputs: Mapping[Any, Any]
) -> dict[Any, set[Any]]:
    """For a function from one dict of pytrees to another: the keys that each key depends on."""
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    found = {var: {key} for var, key in zip(traced.jaxpr.invars, _keys(inputs), strict=True)}

    def of(atoms: Any) -> set[Any]:
        return set().union(*(found.get(atom, ()) for atom in atoms if isinstance(atom, Var)))

    for equation in traced.jaxpr.eqns:
        found |= dict.fromkeys(equation.outvars, of(equation.invars))
    pairs = list(zip(_keys(outputs), traced.jaxpr.outvars, strict=True))
    return {key: of(atom for owner, atom in pairs if owner == key) for key in outputs}


def _keys(tree: Mapping[Any, Any]) -> list[Any]:
    """The key that each leaf lies under."""
    return [key for key in sorted(tree) for _ in jax.tree.leaves(tree[key])]
