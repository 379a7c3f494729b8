"""Runs the benchmarks sequentially, each in its own process."""

import argparse
import subprocess
import sys

BENCHMARKS = (
    "pages",
    "tail",
    "throughput",
    "mining",
    "large_run",
    "routine",
    "trails",
    "accuracy",
    "baskets",
    "strategies",
    "cold_start",
    "files",
    "catalogue",
    "dashboard",
)

parser = argparse.ArgumentParser(epilog="--quick and --data DIRECTORY are forwarded to each benchmark.")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
arguments, forwarded = parser.parse_known_args()
failed = [
    name for name in arguments.only if subprocess.call([sys.executable, "-m", f"bench.{name}", *forwarded])
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
