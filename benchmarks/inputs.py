"""Generated inputs, kept in a folder between benchmark runs."""

import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctq_spark.synthetic import plant_histories
from ctq_spark.synthetic.logs import write_requests
from ctq_spark.synthetic.requests import request_chunks

DAYS = 28


def kept(folder, write):
    """The folder, filled by `write` unless an earlier run filled it."""
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


def logs(work, lines, change=None, lines_per_file=1_000_000, **options):
    """Gzipped combined-format logs. `change` rewrites the stream of request tables."""
    chunks = request_chunks(lines, **{"days": DAYS} | options)
    name = ["logs", lines, lines_per_file, *options.items(), *([change.__name__] if change else [])]
    write = partial(
        write_requests, chunks=change(chunks) if change else chunks, gzip=True, lines_per_file=lines_per_file
    )
    return kept(work / "-".join("".join(filter(str.isalnum, str(part))) for part in name), write)


def events(work, visitors, pages):
    """A Parquet file of five page views for each visitor."""

    def write(folder):
        planted = plant_histories(visitors, 5, pages=pages, interests=16, links=0.6)
        histories = planted.histories
        columns = {
            "visitor": pa.array(histories.view_visitors).cast(pa.string()),
            "time": pa.array((histories.times * 1e6).astype(np.int64), pa.timestamp("us", "UTC")),
            "page": planted.site.names.take(histories.pages),
        }
        pq.write_table(pa.table(columns), folder / "events.parquet")

    return kept(work / f"events-{visitors}-{pages}", write)


def profiles(count, interests=32):
    shares = np.random.default_rng(0).dirichlet(np.full(interests, 0.3), count) + 1e-4
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)
