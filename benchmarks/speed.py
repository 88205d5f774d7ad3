"""jaxmle beside its fastest peers, with every answer checked, and the worst row first.

    python benchmarks/speed.py [PART ...] [--families NAME ...] [--seed 0] [--scale 1]

The seed picks the parameters as well as the data, and the scale multiplies each dataset's size.
A ratio is the peer's time over ours. Each part runs in a fresh process, so first calls are cold.
"""

import argparse
import sys

import by_hand
import jax
import many_datasets
import one_dataset
from catalogue import CATALOGUE
from timing import HEADING, afresh

jax.config.update("jax_enable_x64", True)

# Each part, and the families that it has a row for.
PARTS = {
    "searched": (many_datasets.searched, many_datasets.SEARCHED),
    "closed": (many_datasets.closed, by_hand.FORMULAS),
    "small": (one_dataset.small, one_dataset.SMALL),
    "large": (one_dataset.large, one_dataset.LARGE),
    "regression": (one_dataset.regression, ["logistic"]),
    "script": (one_dataset.script, ["weibull"]),
    "compare": (one_dataset.comparison, ["gamma"]),
}


def measure(part, seed, scale, families):
    (run, names), rows = PARTS[part], []
    for name in names:
        for row in run(name, seed, scale) if name in families else ():
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--families", nargs="+", default=list(CATALOGUE))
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
