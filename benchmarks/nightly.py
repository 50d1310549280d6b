"""Nights that each add one day to 30, against a run from nothing; and the blend's whole job against ctqhmm's.

usage: python -m benchmarks.nightly [--lines N] [--nights N] [--ctqhmm]
"""

import argparse
import tempfile
from itertools import groupby

from benchmarks import inputs, ours
from benchmarks.measure import measure, print_header, print_row
from ctq_spark.local.java import cache_folder

HISTORY = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=7_400_000, help="of all the days together")
    parser.add_argument("--nights", type=int, default=7)
    parser.add_argument("--ctqhmm", action="store_true", help="also time the 30 days with model=ctqhmm")
    arguments = parser.parse_args()
    logs = inputs.logs(cache_folder() / "benchmarks", arguments.lines, days=HISTORY + arguments.nights)
    days = [list(files) for _, files in groupby(sorted(logs.iterdir()), lambda file: file.name.split("-")[1:4])]

    def run(count, output, *more):
        files = [file for day in days[:count] for file in day]
        return measure(ours.command, "run", "--input", *files, "--output", output, *more)

    with tempfile.TemporaryDirectory() as out:
        runs = {"30 days from nothing": (first := run(HISTORY, f"{out}/blend"))}
        runs |= {f"night {n}": run(HISTORY + n, f"{out}/blend") for n in range(1, arguments.nights + 1)}
        if arguments.ctqhmm:
            runs["30 days with model=ctqhmm"] = run(HISTORY, f"{out}/hmm", "--set", "model=ctqhmm")
    print_header("run", "seconds", "of the run from nothing", "GB", "driver, GB")
    for name, one in runs.items():
        share = one.seconds / first.seconds
        print_row(name, f"{one.seconds:.1f}", f"{share:.2f}", f"{one.memory:.1f}", f"{one.driver:.1f}")


if __name__ == "__main__":
    main()
