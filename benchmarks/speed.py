"""jaxmle beside its fastest peers, with every answer checked, and the worst row first.

    python benchmarks/speed.py [PART ...] [--families NAME ...] [--seed 0] [--scale 1]

The seed picks the parameters as well as the data, and the scale multiplies each dataset's size.
A ratio is the peer's time over ours. Each part runs in a fresh process, so first calls are cold.
"""

import argparse
import sys

import jax
import many_datasets
import one_dataset
from timing import HEADING, afresh

jax.config.update("jax_enable_x64", True)

PARTS = {
    "searched": many_datasets.searched,
    "closed": many_datasets.closed,
    "small": one_dataset.small,
    "large": one_dataset.large,
    "regression": one_dataset.regression,
    "script": one_dataset.script,
    "compare": one_dataset.comparison,
}


def measure(part, seed, scale, families):
    run, rows = PARTS[part], []
    names = [[n for n in run.__defaults__[0] if n in families]] if run.__defaults__ else []
    for row in run(seed, scale, *(names if families else [])):
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--families", nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1)
    args = parser.parse_args()
    rows = []
    for part in args.parts:
        rows += afresh(measure, part, args.seed, args.scale, args.families)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}\n\n{HEADING}")
    print(*sorted(rows, key=lambda row: row.margin), sep="\n")


if __name__ == "__main__":
    main()
