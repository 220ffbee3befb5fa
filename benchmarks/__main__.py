"""Print every speed ratio, as a Markdown table.

python -m benchmarks [--quick] [engine] [peers] [pipeline]
"""

import sys
from importlib import import_module

from threadpoolctl import threadpool_limits

PARTS = ("engine", "peers", "pipeline")

for part in [name for name in PARTS if name in sys.argv] or PARTS:
    module = import_module(f"benchmarks.{part}")
    print(f"\n| {part} | Measured | Most allowed |\n| --- | ---: | ---: |")
    with threadpool_limits(1):
        for label, measured, allowed in module.measure("--quick" in sys.argv):
            limit = (
                "" if allowed is None else f"{allowed:g}" + " **missed**" * bool(measured > allowed)
            )
            print(f"| {label} | {measured:.3g} | {limit} |", flush=True)
