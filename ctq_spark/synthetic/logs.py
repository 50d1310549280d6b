"""Generated requests as access logs in the combined format."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from ctq_spark.synthetic.requests import joined, request_chunks


def combined_lines(requests: pa.Table) -> pa.Buffer:
    """The text of a log that holds these requests."""
    column = {name: requests[name].combine_chunks() for name in requests.column_names}
    times = column["time"].dictionary_encode()
    stamps = pc.strftime(times.dictionary.cast(pa.timestamp("s")), ' - - [%d/%b/%Y:%H:%M:%S +0000] "', locale="C")
    lines = joined(
        *(column["address"], stamps.take(times.indices), column["method"], " ", column["url"], ' HTTP/1.1" '),
        *(column["status"].cast(pa.string()), " ", column["size"].cast(pa.string())),
        *(' "', column["referrer"].fill_null("-"), '" "', column["agent"], '"\n'),
    )
    _, offsets, text = lines.buffers()
    return text[: int(np.frombuffer(offsets, np.int32)[len(lines)])]


def _pieces(chunks: Iterator[pa.Table], lines_per_file: int) -> Iterator[tuple[str, pa.Table]]:
    """The requests, cut where a file ends, each piece with the name of its file."""
    for day, of_day in groupby(chunks, lambda chunk: chunk["time"][0].as_py().date()):
        written = 0
        for chunk in of_day:
            while len(chunk):
                number, used = divmod(written, lines_per_file)
                piece, chunk = chunk[: lines_per_file - used], chunk[lines_per_file - used :]
                written += len(piece)
                yield f"access-{day}-{number:05}.log", piece


def write_logs(
    folder: str | os.PathLike[str], lines: int, *, gzip: bool = False, lines_per_file: int = 1_000_000, **options: Any
) -> int:
    """Write `access-DAY-NUMBER.log[.gz]` files, at least one a day, and return how many page views they hold.

    The options are those of `request_chunks`: seed, days, pages, interests, clusters and links.
    """
    return write_requests(folder, request_chunks(lines, **options), gzip, lines_per_file)


def write_requests(folder: str | os.PathLike[str], chunks: Iterator[pa.Table], gzip: bool, lines_per_file: int) -> int:
    """As `write_logs`, for these tables of requests, which are in time order and each lie in one day."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    views = 0
    for name, pieces in groupby(_pieces(chunks, lines_per_file), lambda piece: piece[0]):
        path = Path(folder, name)
        with (
            igzip.IGzipFile(f"{path}.gz", "wb", compresslevel=1, mtime=0) if gzip else path.open("wb") as file,
            ThreadPoolExecutor(1) as writer,
        ):
            # One piece is compressed while the next is drawn.
            writing = writer.submit(int)
            for _, piece in pieces:
                views += len(piece) - piece["page"].null_count
                text = combined_lines(piece)
                writing.result()
                writing = writer.submit(file.write, text)
            writing.result()
    return views
