"""The public ways to build a family from another."""

import numbers

from jaxmle.families import Family, get
from jaxmle.families.compound import Compound
from jaxmle.families.inflation import ZeroInflated
from jaxmle.families.mixing import Mixture

MOST_COMPONENTS, MOST_STARTS = 20, 2_000


def mixture(family: str | Family, k: int, *, starts: int | None = None) -> Family:
    """A mixture of `k` members of a family.

    It has `weight` and the family's parameters, each of length `k`, in order of location.
    `starts` is the number of searches, by default 16 for each component.

    >>> mixture("normal", 2)
    Family(2-component normal mixture: weight, loc, scale)
    """
    family = _ingredient(family, "weight")
    if not isinstance(k, numbers.Integral) or not 2 <= k <= MOST_COMPONENTS:
        raise ValueError(
            f"A mixture has from 2 to {MOST_COMPONENTS} components, not {k!r}. "
            "For one, fit the family itself."
        )
    starts = 16 * int(k) if starts is None else starts
    if not isinstance(starts, numbers.Integral) or not 1 <= starts <= MOST_STARTS:
        raise ValueError(f"starts must be from 1 to {MOST_STARTS:,}, not {starts!r}.")
    if family.abrupt:
        raise ValueError(
            f"The {family.name} family cannot be mixed: its support ends at a parameter, so the "
            "likelihood would have a maximum at every value."
        )
    return Mixture(family, int(k), int(starts))


def zero_inflated(family: str | Family) -> Family:
    """A family with extra zeros, whose probability is `zero_prob`.

    For a continuous family, every zero is an extra one.

    >>> zero_inflated("poisson")
    Family(zero-inflated poisson: zero_prob, rate)
    """
    family = _ingredient(family, "zero_prob")
    if family.support[0] < 0:
        raise ValueError(
            f"The {family.name} family has negative values, so it cannot be zero-inflated."
        )
    return ZeroInflated(family)


def _ingredient(family: str | Family, added: str) -> Family:
    family = get(family) if isinstance(family, str) else family
    if not isinstance(family, Family):
        raise TypeError(f"Expected a family or its name, not {type(family).__name__}.")
    if isinstance(family, Compound):
        raise ValueError(f"A {family.name} cannot be combined again. Write a jm.Model for that.")
    if added in family.params:
        raise ValueError(f"The {family.name} family already has a parameter named {added!r}.")
    return family
