"""A Delta table's Parquet files, as a worker reads and writes them."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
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
"""A task writes whenever it holds this much, unpacked."""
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
    return [
        _write(rows, folder, layout, value)
        for held in merged(map(layout.conform, tables), FILE_BYTES)
        for value, rows in _partitions(held, layout.partition)
    ]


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


def _write(rows: pa.Table, folder: str, layout: Table, value: Any) -> File:
    system, root = filesystem(folder)
    within = f"{layout.partition}={value}/" if layout.partition else ""
    path = f"{within}part-{secrets.token_hex(16)}.snappy.parquet"
    if isinstance(system, pafs.LocalFileSystem):
        system.create_dir(f"{root}/{within}")
    leaves = (f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name for field in rows.schema)
    with system.open_output_stream(f"{root}/{path}", compression=None) as stream:
        coded = [leaf for leaf in leaves if leaf not in RARELY_REPEATED]
        with pq.ParquetWriter(
            stream, rows.schema, use_dictionary=coded, write_statistics=SEARCHED, store_schema=False
        ) as writer:
            # A group that joined two batches could span all the ids between them.
            for part in rows.to_batches() if layout.group_rows else [rows]:
                writer.write(part, layout.group_rows or GROUP_ROWS)
        return File(path, stream.tell(), len(rows), value)
