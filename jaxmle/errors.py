"""The exceptions that users catch, and the wording that their messages share."""

import difflib
from collections.abc import Collection
from typing import Any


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


def counted(count: int, noun: str) -> str:
    """'1 step', '2,000 steps'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
