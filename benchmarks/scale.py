"""The whole default job at three sizes, and on inputs made to strain it: time, memory and the worst straggler.

The table goes to standard output and progress to standard error.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import inputs, ours
from benchmarks.measure import measure, print_header, print_row
from ctq_spark.local.java import cache_folder
from ctq_spark.store.folder import Folder
from ctq_spark.store.runs import Record
from ctq_spark.synthetic.requests import BROWSERS, joined


def _overwritten(requests, rows, **values):
    columns = {name: pc.if_else(rows, value, requests[name]) for name, value in values.items()}
    return pa.table({name: columns.get(name, requests[name]) for name in requests.column_names})


def one_visitor(chunks):
    """Page views only, every second one by the same visitor."""
    for chunk in chunks:
        if len(views := chunk.filter(pc.is_valid(chunk["page"]))):
            yield _overwritten(views, np.arange(len(views)) % 2 == 0, address="192.0.2.1", agent=BROWSERS[0])


def one_page(chunks):
    """Every second view is of the home page."""
    for chunk in chunks:
        views = pc.is_valid(chunk["page"]).to_numpy()
        yield _overwritten(chunk, views & (np.cumsum(views) % 2 == 0), url="/")


def distinct_urls(chunks):
    """Every line is a view of a page of its own."""
    done = 0
    for chunk in chunks:
        urls = joined("/item/", pa.array(np.arange(done, done + len(chunk))).cast(pa.string()))
        done += len(chunk)
        values = {"url": urls, "method": "GET", "status": pa.scalar(200, pa.int16()), "agent": BROWSERS[0]}
        yield _overwritten(chunk, np.ones(len(chunk), bool), **values)


NO_VOLUME_FILTER = ["sessions.max_views_a_day=0", "sessions.max_views_a_minute=0"]
# Lines, options for the generator, and settings.
CASES = {
    "2M": (2_000_000, {}, []),
    "20M": (20_000_000, {}, []),
    "200M": (200_000_000, {}, []),
    "128-interests": (40_000_000, {"pages": 270_000, "interests": 128}, ["segments.interests=128"]),
    "one-visitor": (40_000_000, {"change": one_visitor}, NO_VOLUME_FILTER),
    "one-page": (20_000_000, {"change": one_page}, []),
    "distinct-urls": (20_000_000, {"change": distinct_urls}, NO_VOLUME_FILTER),
    "small-files": (2_000_000, {"lines_per_file": 100}, []),
    "one-gzip": (90_000_000, {"days": 1, "lines_per_file": 90_000_000}, []),
}


def straggler(event_log):
    """The task that most outlasted the median of its stage. A stage's only task outlasts nothing by its whole time."""
    stages = defaultdict(list)
    with event_log.open() as lines:
        for event in (json.loads(line) for line in lines if line.startswith('{"Event":"SparkListenerTaskEnd"')):
            task = event["Task Info"]
            stages[event["Stage ID"]].append((task["Finish Time"] - task["Launch Time"]) / 1000)
    worst = max(stages.values(), key=lambda tasks: max(tasks) - (median(tasks) if len(tasks) > 1 else 0))
    return f"{max(worst):.1f} s, " + (f"median {median(worst):.1f} s of {len(worst)}" if len(worst) > 1 else "alone")


def run_case(name, scale, folder):
    lines, options, settings = CASES[name]
    lines = round(lines * scale)
    logs = inputs.logs(folder, lines, **options)
    with tempfile.TemporaryDirectory() as out:
        events = {"enabled": "true", "dir": out, "compress": "false", "rolling.enabled": "false"}
        submit = " ".join(f"--conf spark.eventLog.{key}={value}" for key, value in events.items())
        arguments = ["run", "--input", logs, "--output", f"{out}/lake", *(f"--set={setting}" for setting in settings)]
        job = measure(ours.command, *arguments, PYSPARK_SUBMIT_ARGS=f"{submit} pyspark-shell")
        record = Record(Folder(f"{out}/lake"))
        counts = (f"{record.published.counts[count]:,}" for count in ("visitors", "pages"))
        memory = (f"{size:.1f}" for size in (job.memory, job.driver, job.jvm))
        worst = straggler(next(Path(out).glob("local-*")))
        print_row(name, f"{record.ingests[-1].lines:,}", *counts, f"{job.seconds:.0f}", *memory, worst)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the lines")
    parser.add_argument("--inputs", type=Path, default=cache_folder() / "benchmarks", help="where inputs are kept")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print_header("case", "lines", "visitors", "pages", "seconds", "all, GB", "driver, GB", "JVM, GB", "worst straggler")
    for name in options.cases or CASES:
        run_case(name, options.scale, options.inputs.resolve())


if __name__ == "__main__":
    main()
