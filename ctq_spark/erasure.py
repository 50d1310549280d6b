"""`ctq forget`: visitors out of every table and every retained file, for good."""

from collections.abc import Collection

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctq_spark.exporting import write_lists
from ctq_spark.ingest.stage import checked_key
from ctq_spark.ingest.staging import digest
from ctq_spark.publishing import COPIES
from ctq_spark.store.lake import Lake, each, sql_dates, sql_texts
from ctq_spark.store.runs import Record
from ctq_spark.store.schemas import TABLES
from ctq_spark.store.visitors import WRITE_OPTIONS

HOLDING_VISITORS = ["page_views", "sessions", "visitors", "neighbours", "recommendations"]


def erase(lake: Lake, record: Record, visitors: Collection[str]) -> dict[str, int]:
    """How many rows each table lost. Safe to repeat, and a repeat finishes one that was cut short."""
    key = checked_key(lake, record)
    known = {row["digest"] for row in lake.records("forgotten")}
    if digests := {digest(key, visitor) for visitor in visitors} - known:
        lake.add("forgotten", [{"digest": value} for value in sorted(digests)])

    lake.drop_scratch()
    # The ids travel as data: a condition that named them would be copied into Delta's log.
    ids = lake.spark.createDataFrame(pa.table({"id": pa.array(sorted(visitors), pa.string())}))
    tables = [table for table in HOLDING_VISITORS if lake.exists(table)]
    erased = dict(zip(tables, each(lambda table: _erase_rows(lake, table, table, ids), tables), strict=True))
    for address, kind in lake.state.read(COPIES, {}).items():
        if kind == "table" and lake.exists(address):
            erased[address] = _erase_rows(lake, address, "recommendations", ids)
        elif kind == "export" and (export := Lake(lake.spark, address)).exists("visitors"):
            erased[address] = _erase_rows(export, "visitors", "visitors", ids)
            write_lists(lake, export)
    return erased


def _erase_rows(lake: Lake, table: str, like: str, ids: DataFrame) -> int:
    rows, partition = lake.read(table), TABLES[like].partition
    columns = [name for name in ("visitor", "neighbour") if name in rows.columns]
    marked = rows
    for name in columns:
        marked = marked.join(F.broadcast(ids.toDF(f"erased_{name}")), F.col(name) == F.col(f"erased_{name}"), "left")
    is_theirs = F.coalesce(*(f"erased_{name}" for name in columns)).isNotNull()
    found = {row[0]: row[1] for row in marked.where(is_theirs).groupBy(partition or F.lit("all")).count().collect()}
    if found:
        rest, where = marked.where(~is_theirs), None
        if partition:
            where = f"{partition} IN {sql_dates(found) if partition == 'date' else sql_texts(found)}"
            rest = rest.where(where)
        if like == "visitors":
            rest = rest.sortWithinPartitions("run_id", "visitor")
        lake.replace(table, rest, where, like, **(WRITE_OPTIONS if like == "visitors" else {}))
    # Files that an earlier night replaced can hold them too.
    lake.vacuum(table, at_once=True)
    return sum(found.values())
