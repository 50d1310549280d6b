"""`ctq forget`: visitors out of every table and every retained file, for good."""

from collections.abc import Collection
from functools import reduce
from operator import or_

import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.exporting import write_lists
from ctq_spark.ingest.stage import checked_key
from ctq_spark.ingest.staging import digest
from ctq_spark.ingest.storing import note_rewrite
from ctq_spark.publishing import COPIES
from ctq_spark.store.lake import Lake, each
from ctq_spark.store.runs import Record
from ctq_spark.store.schemas import TABLES

HOLDING_VISITORS = ["page_views", "sessions", "visitors", "neighbours", "recommendations"]


def erase(lake: Lake, record: Record, visitors: Collection[str]) -> dict[str, int]:
    """How many rows each table lost. Safe to repeat, and a repeat finishes one that was cut short."""
    key = checked_key(lake, record)
    known = {row["digest"] for row in lake.records("forgotten")}
    if digests := {digest(key, visitor) for visitor in visitors} - known:
        lake.add("forgotten", [{"digest": value} for value in sorted(digests)])

    note_rewrite(lake.state)
    copies = lake.state.read(COPIES, {})
    lake.drop_debris(
        [
            *HOLDING_VISITORS,
            *(address if kind == "table" else f"{address}/visitors" for address, kind in copies.items()),
        ]
    )
    ids = pa.array(sorted(visitors), pa.string())
    tables = [table for table in HOLDING_VISITORS if lake.exists(table)]
    erased = dict(zip(tables, each(lambda table: _erase_rows(lake, table, ids), tables), strict=True))
    for address, kind in copies.items():
        if kind == "table" and lake.exists(address):
            erased[address] = _erase_rows(lake, address, ids)
        elif kind == "export" and (export := lake.beside(address)).exists("visitors"):
            erased[address] = _erase_rows(export, "visitors", ids)
            write_lists(lake, export)
    return erased


def _erase_rows(lake: Lake, table: str, ids: pa.StringArray) -> int:
    columns = ["visitor", "neighbour"] if table == "neighbours" else ["visitor"]
    is_theirs = reduce(or_, (pc.field(name).isin(ids) for name in columns))
    partition = TABLES[table].partition if table in TABLES else None
    key = partition or "run_id"
    if found := lake.scan(table, [*columns, key]).where(is_theirs).counts(key):
        lake.delete(table, is_theirs, found.keys() if partition else None)
    # Files that an earlier night replaced can hold them too.
    lake.vacuum(table, at_once=True)
    return sum(found.values())
