"""Simulation-based calibration of the gallery's priors, on the draws that agents receive in `simulate`.

A correct sampler fails a row with probability at most 1%.
"""

import argparse
import sys

from timing import gallery, row, table

import cpsrl_ppl as cp

HORIZONS = {
    "queue": 10,
    "promotions": 10,
    "hierarchical": 10,
    "terrain": 10,
    "heavy_tails": 2,
    "regimes": 10,
    "robust": 10,
    "products": 5,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*", help=f"of {', '.join(HORIZONS)} (default: all)")
    parser.add_argument("--agents", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    names, sizes, results = options.pop("priors") or HORIZONS, options.pop("agents"), []
    table("prior", "n", "ranks tested", "spread of the truth", "result")
    for name in names:
        for n in sizes:
            result = cp.calibrate(gallery(name)["prior"], cp.Episodic(HORIZONS[name]), agents=n, episodes=5, **options)
            spread = result.summary()["spread"]
            row(name, n, len(spread), f"{spread.min():.2f} to {spread.max():.2f}", result)
            results.append(result.passed)
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
