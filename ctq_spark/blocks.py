"""Whole tables and arrays as single Spark rows.

Spark pays for every row that crosses between the JVM and Python. A row that holds thousands of visitors costs next to
nothing, so data travels between the stages of one run in such blocks, and becomes ordinary rows only to be stored.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

BLOCK_SCHEMA = "block binary"


def pack(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpack(block: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(block).read_all()


def block_row(block: bytes | None, **columns: pa.Array) -> pa.RecordBatch:
    return pa.record_batch({"block": pa.array([block], pa.binary()), **columns})


def dump(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def buffers(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    """The blocks of these rows."""
    return (block.as_buffer() for batch in batches for block in batch["block"])


def loaded(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """The values that were dumped into these rows."""
    return map(pickle.loads, buffers(batches))


def expanded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows of the tables that were packed into these rows."""
    return batches_of(map(unpack, buffers(batches)))


def batches_of(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in table.to_batches())
