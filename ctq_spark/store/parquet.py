"""A Delta table's Parquet files, as a worker reads and writes them."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from ctq_spark.blocks import merged
from ctq_spark.core.ragged import offsets_of
from ctq_spark.ingest.files import filesystem
from ctq_spark.store.schemas import RARELY_REPEATED, Table

FILE_BYTES = 96 << 20
"""Unpacked. A task holds this much before it deals rows out by day, and otherwise writes as they come."""
GROUP_BYTES = 8 << 20
GROUP_ROWS = 250_000
SEARCHED = ["visitor", "model", "time", "start", "end"]
"""The columns whose row groups state their range."""


class File(NamedTuple):
    path: str
    """Within the table's folder."""
    size: int
    rows: int
    partition: Any


def read_files(files: Iterable[File], folder: str, layout: Table, columns: Sequence[str]) -> Iterator[pa.Table]:
    """A table for each row group."""
    system, root = filesystem(folder)
    stored = [name for name in columns if name != layout.partition]
    for file in files:
        with system.open_input_file(f"{root}/{file.path}") as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=True)
            for group in range(parquet.num_row_groups):
                rows = parquet.read_row_group(group, stored, use_threads=False)
                if layout.partition in columns:
                    rows = rows.append_column(layout.partition, pa.repeat(file.partition, len(rows)))
                yield layout.conform(rows, columns)


def write_files(tables: Iterable[pa.Table], folder: str, layout: Table) -> list[File]:
    """No reader sees the files until a commit names them, so a task that is lost or repeated does no harm."""
    by_file = groupby(_pieces(tables, layout), itemgetter(0))
    return [_write(map(itemgetter(1), pieces), folder, layout, value) for (value, _), pieces in by_file]


def _pieces(tables: Iterable[pa.Table], layout: Table) -> Iterator[tuple[tuple[Any, int], pa.Table]]:
    """The rows, under their partition and the number of their file."""
    written = 0
    for held in merged(map(layout.conform, tables), FILE_BYTES if layout.partition == "date" else GROUP_BYTES):
        for value, rows in _partitions(held, layout.partition):
            yield (value, written // FILE_BYTES), rows
        written += held.nbytes


def _partitions(rows: pa.Table, column: str | None) -> Iterator[tuple[Any, pa.Table]]:
    if column is None:
        yield None, rows
        return
    values = rows[column].combine_chunks().dictionary_encode()
    codes, rows = values.indices.to_numpy(), rows.drop_columns(column)
    if (np.diff(codes) < 0).any():
        rows = rows.take(np.argsort(codes, kind="stable"))
    for value, (start, stop) in zip(values.dictionary, pairwise(offsets_of(np.bincount(codes))), strict=True):
        yield value.as_py(), rows[start:stop]


def _write(tables: Iterable[pa.Table], folder: str, layout: Table, value: Any) -> File:
    system, root = filesystem(folder)
    within = f"{layout.partition}={value}/" if layout.partition else ""
    path = f"{within}part-{secrets.token_hex(16)}.snappy.parquet"
    if isinstance(system, pafs.LocalFileSystem):
        system.create_dir(f"{root}/{within}")
    schema, count = pa.schema(field for field in layout.arrow if field.name != layout.partition), 0
    leaves = (f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name for field in schema)
    coded = [leaf for leaf in leaves if leaf not in RARELY_REPEATED]
    with system.open_output_stream(f"{root}/{path}", compression=None) as stream:
        with pq.ParquetWriter(
            stream, schema, use_dictionary=coded, write_statistics=SEARCHED, store_schema=False
        ) as out:
            for rows in tables:
                # A group that joined two batches could span all the ids between them.
                for part in filter(len, rows.to_batches()) if layout.group_rows else [rows]:
                    out.write(part, layout.group_rows or GROUP_ROWS)
                count += len(rows)
        return File(path, stream.tell(), count, value)
