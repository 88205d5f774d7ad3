"""How a fit can end."""

import enum


class Status(enum.IntEnum):
    """The verdict on a fit. A batch holds these as an integer array."""

    CONVERGED = 0
    """A verified maximum."""
    BOUNDARY = 1
    """The maximum lies at a parameter's limit, and is reported as that limit."""
    NO_MAXIMUM = 2
    """The likelihood is unbounded, or climbs for ever with no limiting model."""
    NOT_IDENTIFIED = 3
    """The data cannot tell some parameters apart."""
    NOT_CONVERGED = 4
    """Out of steps, or stalled."""
    INVALID_DATA = 5
    """Bad data in a batch or under a JAX transformation; a plain call raises instead."""

    def __str__(self) -> str:
        return self.name
