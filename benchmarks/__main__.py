"""Print a Markdown table for each benchmark named, or for all of them."""

import sys
from importlib import import_module
from pathlib import Path

names = sys.argv[1:] or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
for name in names:
    module = import_module(f"benchmarks.bench_{name}")
    print(f"\n### {module.__doc__.splitlines()[0].rstrip('.')}\n\n`make bench ONLY={name}`\n")
    columns = getattr(module, "COLUMNS", ("Measure", "undermap", "Peer", "Ratio"))
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in module.run():
        print(f"| {' | '.join(row)} |", flush=True)
