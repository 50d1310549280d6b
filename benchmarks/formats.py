"""Lines a second, on one core, from a file in each format to page views. The same requests are in every file.

usage: python -m benchmarks.formats [--lines 2000000] [--repeats 3] [FORMAT ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from ctq_spark.ingest.account import Account
from ctq_spark.ingest.files import list_files
from ctq_spark.ingest.probe import pieces, probe
from ctq_spark.ingest.reader import Rules, read_piece
from ctq_spark.ingest.settings import InputSettings, PageSettings
from ctq_spark.synthetic import generate_requests
from tests.ingest.render import RENDERINGS, Fields, write

PIECE_BYTES = 32 << 20


def read(path, settings):
    """CPU seconds from the file's name to its last batch of views, and the account. No page rule is remembered."""
    rules, account = Rules(InputSettings(**settings), PageSettings(), b"benchmark", time.time()), Account()
    started = time.process_time()
    (file,) = list_files([str(path)])
    for piece in pieces(probe(file, rules.input), None, PIECE_BYTES):
        *_, last = read_piece(piece, rules)
        account += last
    return time.process_time() - started, account


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(RENDERINGS))
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pa.set_cpu_count(1)
    requests = generate_requests(options.lines, seed=7)
    fields, true_views, combined = Fields(requests), len(requests) - requests["page"].null_count, None

    print("| format | bytes a line | million lines a second | against combined |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "requests")
        for name in dict.fromkeys(["combined", *(options.formats or RENDERINGS)]):
            write(name, fields, path)
            seconds, accounts = zip(
                *(read(path, RENDERINGS[name].settings) for _ in range(options.repeats)), strict=True
            )
            # With no user agent, crawlers' requests are views too.
            if accounts[0].unreadable or (RENDERINGS[name].has_agent and accounts[0].views != true_views):
                raise SystemExit(f"{name} gave {accounts[0].views} views of {true_views}: {accounts[0].reasons}")
            speed = len(requests) / min(seconds)
            combined = combined or speed
            size = path.stat().st_size / len(requests)
            print(f"| {name} | {size:.0f} | {speed / 1e6:.2f} | {speed / combined:.2f} |", flush=True)


if __name__ == "__main__":
    main()
