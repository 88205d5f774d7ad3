"""What a family is fitted to, and the log likelihood that it gives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.data.parts import Domain, Parts
from jaxmle.data.rows import Rows
from jaxmle.data.sample import Sample
from jaxmle.families.family import Family, MeanLogProb
from jaxmle.model import Params

_GAUSS_SHARES = 0.5 + np.array([[-1], [1]]) / math.sqrt(12)


class Evidence(NamedTuple):
    rows: Rows
    """The values. With `parts`, an interval has two that stand in for it, for starts and checks."""
    known: dict[str, Any]
    """Fixed values, shared or one for each of `rows`."""
    parts: Parts | None = None

    @staticmethod
    def of_parts(family: Family, parts: Parts, fixed: Params) -> "Evidence":
        parts = parts.map(Sample.filled)
        sample = _stand_ins(family, parts, fixed)
        return Evidence(Rows(sample.data, sample.weights), {**fixed, **sample.per_row}, parts)

    @property
    def size(self) -> Array:
        """The number of observations, but no less than the number of rows."""
        if self.parts is None:
            return self.rows.size
        return jnp.maximum(self.rows.total, sum(jnp.sum(p.weights > 0) for p in self.parts.present))

    def renamed(self, names: Mapping[str, str], fixes: Mapping[str, float]) -> "Evidence":
        """For another family, which knows the parameters by other names, and has `fixes` too."""
        known = renamed(self.known, names) | {k: jnp.array(float(v)) for k, v in fixes.items()}
        parts = self.parts and self.parts.map(
            lambda p: p._replace(per_row=renamed(p.per_row, names))
        )
        return Evidence(self.rows, known, parts)

    def innermost(self) -> tuple[Array, Array]:
        """The greatest lower end and the least upper end of a row: for values, the outermost."""
        if self.parts is None:
            return jnp.max(self.rows.x), jnp.min(self.rows.x)
        ends = [(part.weights > 0, *part.ends) for part in self.parts.present]
        return (
            jnp.max(jnp.array([jnp.where(row, end, -jnp.inf).max() for row, end, _ in ends])),
            jnp.min(jnp.array([jnp.where(row, end, jnp.inf).min() for row, _, end in ends])),
        )

    def places(self) -> Array:
        """Every value and every end of an interval or window, with NaN for an open end."""
        assert self.parts is not None
        places = jnp.concatenate([end for part in self.parts.present for end in part.ends])
        return jnp.where(jnp.isfinite(places), places, jnp.nan)

    def mean_log_prob(self, family: Family, for_intervals: Family | None = None) -> MeanLogProb:
        if self.parts is None:
            return _of_values(family, self.rows, self.known)
        terms = [
            self._term(family if part is self.parts.exact else for_intervals or family, part)
            for part in self.parts.present
        ]
        return lambda params: sum(_unless_empty(*term, params) for term in terms) / self.rows.total

    def log_probs(self, family: Family, part: Sample, params: Params) -> Array:
        """The log probability of each row of one part."""
        assert self.parts is not None
        params = {**params, **part.per_row}
        if part is self.parts.exact:
            return family.log_prob(params, part.data)
        return family.log_between(params, part.data, None if self.parts.all_open else part.upper)

    def _term(self, family: Family, part: Sample) -> tuple[Sample, Callable[[Params], Array]]:
        """The rows of a part that add to the log likelihood, and what they add."""
        assert self.parts is not None
        if part is self.parts.exact:
            rows = Rows(part.data, part.weights)
            mean = _of_values(family, rows, self.known | part.per_row)
            return part, lambda params: rows.total * mean(params)
        if self.parts.all_open and not (self.parts.truncated or part.per_row):
            # A row that is open at both ends is certain.
            inside = part._replace(weights=part.weights * (part.data > -jnp.inf)).filled()
            survivors = Rows(inside.data, inside.weights)
            if reduced := family.reduce_survivors(survivors):
                return inside, lambda params: survivors.total * reduced(params)
        return part, lambda params: jnp.sum(part.weights * self.log_probs(family, part, params))

    def thinned(self, family: Family, most: int) -> "Evidence":
        """Nearly the same evidence, in parts of at most `most` rows."""
        assert self.parts is not None
        parts = self.parts.map(lambda part: _thinned(part, most, self.parts.merged))  # type: ignore[union-attr]
        fixed = {k: value for k, value in self.known.items() if k not in parts.per_row}
        return Evidence.of_parts(family, replace(parts, merged=True), fixed)


def renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {new: values[old] for old, new in names.items() if old in values}


def varies(family: Family, name: str, value: Any) -> bool:
    """Does this hold a value of a parameter for each row?"""
    return name in family.params and jnp.ndim(value) > len(family.params[name].shape)


def _of_values(family: Family, rows: Rows, known: Params) -> MeanLogProb:
    if any(varies(family, *item) for item in known.items()):
        return family.row_by_row(rows)
    return family.reduce(rows, known)


def _unless_empty(part: Sample, total: Callable[[Params], Array], params: Params) -> Array:
    """In a batch, one dataset's part may be all padding, whose NaN must reach no derivative."""
    used = jnp.any(part.weights != 0)
    params = jax.tree.map(lambda value: jnp.where(used, value, lax.stop_gradient(value)), params)
    return jnp.where(used, total({**params, **part.per_row}), 0.0)


def _stand_ins(family: Family, parts: Parts, fixed: Params) -> Sample:
    """The exact values, and two likely ones for each interval that is not a window.

    An open interval reaches as far as an exponential tail would: the exposure of all the rows,
    over the number that are not open. So the heavier the censoring, the farther.
    """
    if parts.intervals is None:
        return parts.present[0]
    spans = [_span(family.domain({**fixed, **part.per_row}), part) for part in parts.present]
    every = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *spans).filled()
    anchors = Rows(_anchor(every), every.weights)

    def reach(distances: Array, is_open: Array) -> Array:
        far = anchors.mean(distances) / jnp.maximum(anchors.mean(~is_open), 1 / anchors.size)
        return jnp.where(far > 0, far, jnp.maximum(jnp.abs(anchors.x[0]), 1.0)) * -np.log(
            _GAUSS_SHARES
        )

    down = reach(anchors.x.max() - anchors.x, every.data == -jnp.inf)
    up = reach(anchors.x - anchors.x.min(), every.upper == jnp.inf)

    def likely(part: Sample, span: Sample) -> Sample:
        if part is parts.exact:
            return part
        low, high, anchor = *span.ends, _anchor(span)
        cases = [high == jnp.inf, low == -jnp.inf]
        x = jnp.select(cases, [anchor + up, anchor - down], low + _GAUSS_SHARES * (high - low))
        twice = Sample(None, span.weights / 2, span.per_row)
        twice = jax.tree.map(lambda column: jnp.tile(column, 2), twice)
        return twice._replace(data=(jnp.round(x) if family.discrete else x).ravel())

    values = map(likely, parts.present, spans)
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *values).filled()


def _span(domain: Domain, part: Sample) -> Sample:
    """The least and greatest possible value of each row, with no weight on windows."""
    lower, upper = part.ends
    least = jnp.maximum(lower + (domain.discrete and part.upper is not None), domain.low)
    return Sample(
        least, jnp.maximum(part.weights, 0), part.per_row, jnp.minimum(upper, domain.high)
    )


def _anchor(span: Sample) -> Array:
    """The middle of each interval, or its one finite end."""
    low, high = span.ends
    low, high = jnp.where(jnp.isinf(low), high, low), jnp.where(jnp.isinf(high), low, high)
    return jnp.nan_to_num(low / 2 + high / 2, posinf=0.0, neginf=0.0)


def _thinned(part: Sample, most: int, is_sorted: bool) -> Sample:
    """The middle row of each run of neighbours, with their weight. Runs are short in the tails."""
    length = len(part.weights)
    if length <= most:
        return part
    if not is_sorted:
        order = jnp.argsort(jnp.where(part.weights == 0, jnp.nan, part.data))
        part = part.map_rows(lambda column: column[order], length)
    count = jnp.sum(part.weights != 0)
    cuts = jnp.round(count * np.sin(np.linspace(0, np.pi / 2, most + 1)) ** 2).astype(int)
    cuts = jnp.where(count > most, cuts, jnp.arange(most + 1))
    signed, total = (jnp.pad(jnp.cumsum(w), (1, 0)) for w in (part.weights, jnp.abs(part.weights)))
    middles = jnp.searchsorted(total[1:], (total[cuts[:-1]] + total[cuts[1:]]) / 2)
    picked = part.map_rows(lambda column: column[middles], length)
    return picked._replace(weights=jnp.diff(signed[cuts]))
