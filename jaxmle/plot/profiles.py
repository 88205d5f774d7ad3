"""Each parameter's profile likelihood, and the interval that it gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxmle.errors import require_known
from jaxmle.inference import intervals, quantities
from jaxmle.inference.asking import settled
from jaxmle.plot.canvas import label, legend, on_host, panels
from jaxmle.result import Fit

# The deviances to draw, as multiples of the interval's.
MULTIPLES = (np.arange(1, 25) / 16) ** 2
AT_CUTOFF = 15


def profile(
    fit: Fit, *, params: Sequence[str] | None = None, level: float = 0.95, ax: Any = None
) -> Figure:
    """The profile deviance of each of `params`, by default all of `fit.free`, with its interval."""
    fit = settled(on_host(fit), "A profile", one=True)
    intervals.check_level(level)
    names = [params] if isinstance(params, str) else list(params or fit.free)
    for name in names:
        require_known(name, fit.free, "parameter")
    target, chosen = quantities.parameters(fit), np.array([fit.free.index(name) for name in names])
    deviances = np.outer(intervals.cutoffs(fit, target, level)[chosen], MULTIPLES)
    found = intervals.profile_ends(
        fit, target, target.se(fit.cov), chosen.repeat(len(MULTIPLES)), deviances.ravel()
    )
    lows, highs = np.reshape(found, (2, *deviances.shape))

    figure, axes = panels(ax, len(names))
    for panel, name, centre, low, high, heights in zip(
        axes, names, target.estimate[chosen], lows, highs, deviances, strict=True
    ):
        x, y = np.r_[low[::-1], centre, high], np.r_[heights[::-1], 0, heights]
        is_real = np.isfinite(x) & ((x > 0) | (target.low[fit.free.index(name)] != 0) | (y == 0))
        [curve] = panel.plot(x[is_real], y[is_real], color="C0")
        ends, cutoff = np.array([low[AT_CUTOFF], high[AT_CUTOFF]]), heights[AT_CUTOFF]
        line = panel.axhline(cutoff, color="0.3", linestyle="--", linewidth=1)
        panel.vlines(ends[np.isfinite(ends)], 0, cutoff, color="0.3", linestyle=":", linewidth=1)
        if is_real.any() and x[is_real].min() > 0 and x[is_real].max() > 30 * x[is_real].min():
            panel.set_xscale("log")
        panel.set_ylim(0, 1.35 * heights[-1])
        label(panel, f"profile of {name}", name, "deviance")
        interval = f"{level * 100:g}%: {ends[0]:.4g} to {ends[1]:.4g}"
        legend(panel, [(curve, f"estimate {centre:.4g}"), (line, interval)], loc="upper center")
    return figure
