"""What a NumPyro program's sites are: parameters, observations, or grounds for refusing it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from jaxmle.constraints import Constraint
from jaxmle.errors import DataError, listed
from jaxmle.interop.dependence import sources
from jaxmle.interop.supports import constraint_of, unmasked

Site = dict[str, Any]
_LATENT = (
    "Maximising over a latent variable is not maximum likelihood. Sum or integrate it out, or use "
    "NumPyro's own inference. If the site is an outcome, pass its data; for gaps in an outcome, "
    "use numpyro.handlers.mask."
)


class Sites(NamedTuple):
    params: dict[str, Constraint]
    observed: dict[str, str | None]
    """Each observed site or factor, with the argument that it observes as it is, if any."""
    checkable: list[str]
    """The observed sites whose supports do not move with the parameters."""
    undrawable: str
    """Why datasets cannot be drawn from it, if they cannot."""


def trace(program: Callable[..., Any], params: Mapping[str, Any], data: Any) -> dict[str, Site]:
    """Its sites. A parameter with no value takes its initial one, or any that is allowed."""

    def value(site: Site) -> Any:
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"The plate {site['name']!r} subsamples, which makes the likelihood random. Remove "
                "subsample_size, and pass batch_size= to jm.fit."
            )
        if not is_parameter(site):
            return None
        if site["type"] == "param" or site["name"] in params:
            return params.get(site["name"])
        if _support(site).is_discrete:
            raise ValueError(f"The site {site['name']!r} is unobserved and discrete. {_LATENT}")
        way = biject_to(_support(site))
        return way(jnp.zeros(way.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))))

    run = handlers.substitute(handlers.seed(program, 0), substitute_fn=value)
    return handlers.trace(run).get_trace(**data)


def is_parameter(site: Site) -> bool:
    return site["type"] == "param" or (site["type"] == "sample" and not site["is_observed"])


def is_factor(site: Site) -> bool:
    return isinstance(unmasked(site["fn"]), dist.Unit)


def observed(sites: dict[str, Site]) -> dict[str, Site]:
    return {
        k: site for k, site in sites.items() if site["type"] == "sample" and site["is_observed"]
    }


def _support(site: Site) -> Any:
    if site["type"] == "param":
        return site["kwargs"].get("constraint", constraints.real)
    return site["fn"].support


def survey(program: Callable[..., Any], data: dict[str, jax.ShapeDtypeStruct]) -> Sites:
    """From the shapes of the data alone, so that the answer holds for every dataset."""
    supports, shapes, outcomes, factors = {}, {}, {}, []

    def look(data: dict[str, Any]) -> None:
        with jax.ensure_compile_time_eval():  # so that constant bounds are numbers
            sites = trace(program, {}, data)
        for name, site in sites.items():
            if is_parameter(site):
                if not jax.tree_util.all_leaves([site["value"]]):
                    raise ValueError(
                        f"The param site {name!r} needs an array as its initial value."
                    )
                supports[name], shapes[name] = _support(site), jnp.shape(site["value"])
        for name, site in observed(sites).items():
            outcomes[name] = next((k for k in data if data[k] is site["value"]), None)
            if is_factor(site):
                factors.append(name)
            else:
                _check_shape(site)

    try:
        jax.eval_shape(look, data)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "The program is compiled, so it cannot use NumPy or `if` on its arrays. Pass a size "
            "such as len(np.unique(group)) as a whole number among its arguments."
        ) from error
    needs = _needs(program, shapes, data)
    for name in shapes:
        if others := [key for kind, key in sorted(needs["law", name]) if kind == "param"]:
            raise ValueError(
                f"The site {name!r} is unobserved, and its distribution or constraint depends on "
                f"{listed(others)}, as a random effect's does. {_LATENT}"
            )
        if needs["support", name]:
            raise ValueError(
                f"The support of {name!r} depends on the data. Give it a constant one, and narrow "
                "that with bounds=."
            )
    if not outcomes or not shapes:
        raise ValueError("The program needs both a parameter and an observed site or a factor.")
    checkable = [
        name
        for name in outcomes
        if name not in factors and all(kind == "data" for kind, _ in needs["support", name])
    ]
    params = {name: constraint_of(supports[name], shape) for name, shape in shapes.items()}
    return Sites(params, outcomes, checkable, _why_undrawable(outcomes, factors, needs))


def _needs(program: Any, shapes: dict[str, Any], data: dict[str, Any]) -> dict[Any, set[Any]]:
    """The parameters and arguments that each site's "law" and "support" are computed from."""

    def laws(inputs: dict[tuple[str, str], Any]) -> dict[tuple[str, str], Any]:
        params = {name: inputs["param", name] for name in shapes}
        found = {}
        for name, site in trace(program, params, {k: inputs["data", k] for k in data}).items():
            if site["type"] in ("param", "sample"):
                law = _support(site) if site["type"] == "param" else unmasked(site["fn"])
                found["law", name] = jax.tree.leaves(law)
                found["support", name] = jax.tree.leaves(_support(site))
        return found

    inputs = {("param", name): jax.ShapeDtypeStruct(shape, float) for name, shape in shapes.items()}
    return sources(laws, inputs | {("data", name): array for name, array in data.items()})


def _check_shape(site: Site) -> None:
    shape, law = jnp.shape(site["value"]), site["fn"]
    whole = jnp.broadcast_shapes(shape, law.shape())
    if 1 < jnp.size(site["value"]) < jax.ShapeDtypeStruct(whole, float).size:
        raise DataError(
            f"The site {site['name']!r} observes values of shape {shape} under a distribution of "
            f"shape {law.shape()}, so each would count many times. Look for a column that was "
            "broadcast against a row."
        )


def _why_undrawable(outcomes: dict[str, Any], factors: list[str], needs: Any) -> str:
    for index, (name, argument) in enumerate(outcomes.items()):
        later = list(outcomes.values())[index:]
        if name in factors:
            return f"the factor {name!r} has no distribution to draw from"
        if argument is None or argument in later[1:]:
            return f"the site {name!r} does not observe one argument of its own, as it is"
        if needs["law", name] & {("data", key) for key in later}:
            return f"the distribution of {name!r} depends on values that are yet to be drawn"
    return ""
