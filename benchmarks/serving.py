"""`Recommender` on a published output: load time, memory, and the latency of a visitor's first and later calls.

usage: python -m benchmarks.serving OUTPUT [MODEL]
"""

import random
import subprocess
import sys
from time import perf_counter

import numpy as np
import psutil

from benchmarks.measure import GB, print_header, print_row, timed

CALLS = 2000


def print_sessions(output):
    """Some visitors, each with the first pages of a session. A process of its own keeps them out of the memory."""
    from ctq_spark.store.folder import Folder

    sessions = Folder(output).select("sessions", ["visitor", "pages"])
    rows = sessions.take(random.Random(0).sample(range(len(sessions)), min(CALLS, len(sessions)))).to_pylist()
    for visitor, pages in {row["visitor"]: row["pages"] for row in rows}.items():
        print(visitor, *pages[:5], sep="\t")


def main(output, model=None):
    code = "import sys; from benchmarks.serving import print_sessions; print_sessions(sys.argv[1])"
    asked = [
        line.split("\t")
        for line in subprocess.check_output([sys.executable, "-c", code, output], text=True).splitlines()
    ]
    start = perf_counter()
    from ctq_spark import Recommender

    imported = perf_counter() - start
    recommender, loaded = timed(lambda: Recommender.load(output, model))
    at_load = psutil.Process().memory_info().rss / GB
    kinds = {
        "a visitor's first call": lambda visitor, pages: recommender.recommend(pages[:1], visitor=visitor),
        "a later call": lambda visitor, pages: recommender.recommend(pages, [20.0] * len(pages), visitor),
        "a later call, for the next visit": lambda visitor, _: recommender.recommend(visitor=visitor),
        "an anonymous call": lambda _, pages: recommender.recommend(pages),
    }
    print_header("call", "median, ms", "99th percentile, ms")
    for name, call in kinds.items():
        seconds = []
        for visitor, *pages in asked:
            start = perf_counter()
            call(visitor, pages)
            seconds.append(perf_counter() - start)
        print_row(name, *(f"{1000 * value:.2f}" for value in np.percentile(seconds, [50, 99])))
    print(
        f"\nImports {imported:.1f} s, load {loaded:.1f} s. Memory {at_load:.2f} GB when loaded, and "
        f"{psutil.Process().memory_info().rss / GB:.2f} GB after {len(asked):,} visitors."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
