"""How time and memory grow, at ten times each size, and over a long loop of fits. Linux only.

    python benchmarks/growth.py

Each row runs in a fresh process. Its peak is that of a warm fit, over what the process held before
the data was made, so it counts the caller's array.
"""

import ctypes
import gc
import re
from pathlib import Path

import numpy as np
from timing import afresh, seconds

import jaxmle as jm

CASES = [
    ("gamma", (10**4, 100)),
    ("logistic", (10**4, 100)),
    ("gamma", (10**6,)),
    ("weibull", (10**6,)),
    ("student_t", (10**6,)),
]
LOOP = 10_000


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, shape):
    fit = jm.fit_many if len(shape) > 1 else jm.fit

    def draw():
        rng = np.random.default_rng(0)
        return rng.standard_t(4, shape) if name == "student_t" else rng.gamma(2.5, size=shape)

    assert np.all(fit(name, draw()).converged)
    # Memory that the first fit left behind would hide what the next ones take.
    jm.fit("exponential", [1.0])
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, x = megabytes("VmRSS"), draw()
    took = min(seconds(fit, name, x) for _ in range(3))
    return took, (megabytes("VmHWM") - before) / (x.nbytes / 2**20)


def growth_in_a_loop():
    rng, held = np.random.default_rng(0), []
    for _ in range(2):
        for _ in range(LOOP):
            jm.fit("weibull", rng.weibull(2, rng.integers(40, 120)))
        held.append(megabytes("VmRSS"))
    return held[1] - held[0]


def main():
    print(
        "| data | ms | ten times as much, ms | its peak memory, in data sizes |\n"
        + "|---" * 4
        + "|"
    )
    for name, shape in CASES:
        took, _ = afresh(measure, name, shape)
        longer, peak = afresh(measure, name, (10 * shape[0], *shape[1:]))
        size = " by ".join(f"{length:,}" for length in shape)
        print(
            f"| {name}, {size} | {1e3 * took:,.0f} | {1e3 * longer:,.0f} | {peak:.1f} |", flush=True
        )
    print(f"\nA second {LOOP:,} fits add {afresh(growth_in_a_loop):.1f} MiB.")


if __name__ == "__main__":
    main()
