"""Seeded simulations of how often verdicts and intervals are right.

python -m benchmarks.calibration [SHARE [WORDS]]

SHARE scales the number of samples, such as 0.1. WORDS keeps only the rows whose labels have them.
"""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.calibration import boundary, hidden
from benchmarks.calibration.cases import accuracy, false_alarms, power, wrong_stable

BOUNDARY_SAMPLES = 200
HIDDEN_SAMPLES = 500


def main(share: float, only: str) -> None:
    print("| Outcome | Samples | Measured | Required |\n| --- | ---: | ---: | --- |")
    for seed, case in enumerate([*false_alarms(), *power(), *wrong_stable(), *accuracy()]):
        if only not in case.label:
            continue
        random, samples = np.random.default_rng(seed), max(int(case.samples * share), 1)
        value = float(np.mean([case.trial(random) for _ in range(samples)]))
        bounds = [
            f"{sign} {each:g}"
            for sign, each in (("≥", case.least), ("≤", case.most))
            if np.isfinite(each)
        ]
        missed = "" if case.least <= value <= case.most else " **missed**"
        print(
            f"| {case.label} | {samples} | {value:.3f} | {', '.join(bounds)}{missed} |", flush=True
        )
    print()
    boundary.print_table(max(int(BOUNDARY_SAMPLES * share), 1), only)
    print()
    hidden.print_table(max(int(HIDDEN_SAMPLES * share), 1), only)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(float(sys.argv[1]) if sys.argv[1:] else 1.0, " ".join(sys.argv[2:]))
