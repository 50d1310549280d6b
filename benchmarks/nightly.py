"""A night that adds one day to 30, against a run from nothing; and the blend's whole job against ctqhmm's.

usage: python -m benchmarks.nightly [LINES]
"""

import sys
import tempfile

from benchmarks import inputs, ours
from benchmarks.measure import measure, print_header, print_row
from ctq_spark.local.java import cache_folder


def main(lines="6200000"):
    logs = inputs.logs(cache_folder() / "benchmarks", int(lines), days=31)
    files = sorted(logs.iterdir())
    history = [file for file in files if file.name.split("-")[1:4] != files[-1].name.split("-")[1:4]]
    with tempfile.TemporaryDirectory() as out:
        first = measure(ours.command, "run", "--input", *history, "--output", f"{out}/blend")
        night = measure(ours.command, "run", "--input", logs, "--output", f"{out}/blend")
        plain = measure(ours.command, "run", "--input", *history, "--output", f"{out}/hmm", "--set", "model=ctqhmm")
    print_header("run", "seconds", "of the run from nothing")
    for name, run in [("30 days from nothing", first), ("one more day", night), ("30 days with model=ctqhmm", plain)]:
        print_row(name, f"{run.seconds:.0f}", f"{run.seconds / first.seconds:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
