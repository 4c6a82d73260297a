"""Measures loopkit against its peers, at scale, and on a cluster. No figure is asserted."""

import argparse
import subprocess
import sys
from pathlib import Path

from compare import WORKLOADS, chart, compare
from growth import growth
from measuring import HERE, install
from page import page
from scale import scale

PARTS = [*(workload.name for workload in WORKLOADS), "scale", "growth", "page", "cluster"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; the default is all")
parser.add_argument("--rounds", type=int, default=5, help="runs of each side of a comparison")
parser.add_argument("--tiny", action="store_true", help="only show that the benchmarks work")
parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
parts, shrink = arguments.parts or PARTS, 500 if arguments.tiny else 1

install()
if set(parts) - {"scale", "growth", "page", "cluster"}:
    rows = compare(parts, 1 if arguments.tiny else arguments.rounds, shrink)
    if arguments.chart:
        arguments.chart.write_text(chart(rows))
if "scale" in parts:
    print()
    scale(shrink)
if "growth" in parts:
    print()
    growth(shrink)
if "page" in parts:
    print()
    page(1 if arguments.tiny else arguments.rounds, shrink)
if "cluster" in parts:
    print(flush=True)
    subprocess.run([sys.executable, HERE / "cluster.py", *["--tiny"] * arguments.tiny], check=True)
