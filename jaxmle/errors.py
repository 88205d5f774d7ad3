"""The exceptions that users catch, and the wording that their messages share."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

FEW = 10


class DataError(ValueError):
    """The data, weights or per-observation values cannot be used."""


class FitError(RuntimeError):
    """No maximum was found. `fit` holds the failed `Fit`, at its last step."""

    def __init__(self, message: str, fit: Any) -> None:
        super().__init__(message)
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return FitError, (str(self), self.fit)


def require_known(name: object, valid: Collection[str], kind: str) -> None:
    """Refuse a name that is not among `valid`, and suggest the nearest that is."""
    if name in valid:
        return
    nearest = difflib.get_close_matches(str(name).lower(), valid, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"Unknown {kind}: {name!r}.{hint} Choose from: {', '.join(valid)}.")


def check_count(count: Any, what: str, least: int = 1) -> int:
    if not isinstance(count, numbers.Real) or not (float(count) >= least and count % 1 == 0):
        raise ValueError(f"{what} must be a whole number, {least} or more, not {count!r}.")
    return int(count)  # type: ignore[call-overload]


def counted(count: int, noun: str) -> str:
    """'1 step', '2,000 steps'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    """'a, b and c', cut short after a few."""
    if len(items) > FEW + 1:
        items = [*items[:FEW], f"{len(items) - FEW:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
